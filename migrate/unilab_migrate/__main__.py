"""Where the `unilab-migrate` process starts."""

import gc


def run() -> None:
    # Modules and syntax trees are many small objects that stay alive: collecting only costs time.
    gc.set_threshold(500_000)
    try:
        from unilab_migrate.cli import main

        main(prog_name="unilab-migrate")
    except KeyboardInterrupt:  # It came before click was there to answer it.
        raise SystemExit("Aborted!") from None
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
