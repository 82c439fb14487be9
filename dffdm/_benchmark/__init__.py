"""`dffdm bench`: the paper's runtime table, for this machine."""
