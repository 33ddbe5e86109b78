"""`python -m gradwell`: the command line."""

from gradwell.cli import main

if __name__ == "__main__":
    main(prog_name="gradwell")
