from streamfsm.cli import main

main(prog_name="streamfsm")
