import gc
import sys


def run() -> int:
    """The command, as a process of its own."""
    # Nearly all that it makes lives to the end, where the collector would go through it again.
    gc.set_threshold(200_000)
    from neutron_migrate.cli import main

    status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(run())
