"""The page of `dffdm live`, and its server."""
