"""The start of the ``workbench`` command, and of ``python -m workbench``."""

import gc
import signal

# Importing and running PyTorch's exporter makes millions of objects that stay. At Python's usual threshold of 700,
# the garbage collector walks them again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> None:
    """Import the commands and run one. Ctrl-C waits for the import, so that it too gets its line or its JSON."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    interrupts = []
    usual_handler = signal.signal(signal.SIGINT, lambda *_: interrupts.append(True))
    from workbench import cli

    signal.signal(signal.SIGINT, usual_handler)
    try:
        cli.main(is_interrupted=bool(interrupts))
    finally:
        gc.freeze()  # or Python would walk them several more times while it exits


if __name__ == "__main__":
    main()
