"""`python -m unilab_migrate`."""

from unilab_migrate.cli import main

if __name__ == "__main__":
    main(prog_name="unilab-migrate")
