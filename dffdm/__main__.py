from dffdm._cli import main

main(prog_name="dffdm")
