"""The `hazcat` command."""

import signal
import sys

from . import _native


def main() -> None:
    """Runs the command line, which handles signals by itself."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(not _native.run_command(["hazcat", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
