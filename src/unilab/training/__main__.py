"""`python -m unilab.training` is the `unilab` command."""

from unilab.training.cli import main

if __name__ == "__main__":
    main(prog_name="unilab")
