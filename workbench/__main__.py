"""The start of the ``workbench`` command, and of ``python -m workbench``."""

import signal


def main() -> None:
    """Import the commands and run one. Ctrl-C waits for the import, so that it too gets its line or its JSON."""
    interrupts = []
    usual_handler = signal.signal(signal.SIGINT, lambda *_: interrupts.append(True))
    from workbench import cli

    signal.signal(signal.SIGINT, usual_handler)
    cli.main(is_interrupted=bool(interrupts))


if __name__ == "__main__":
    main()
