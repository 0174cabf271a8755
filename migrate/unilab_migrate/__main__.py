"""Where the `unilab-migrate` process starts."""

import gc


def run() -> None:
    # Modules and syntax trees are many small objects that stay alive: collecting only costs time.
    gc.set_threshold(500_000)
    from unilab_migrate.cli import main

    try:
        main(prog_name="unilab-migrate")
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
