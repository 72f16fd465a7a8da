"""Passes Hazcat's warnings to the logger "hazcat"."""

import atexit
import contextlib

from . import _native


def start() -> None:
    """Starts the thread that does so, unless this process has it."""
    if not _native.start_logging():
        return
    import logging
    import threading

    def forward() -> None:
        while line := _native.next_log():
            logging.getLogger("hazcat").log(line[0], "%s", line[1])

    def finish() -> None:
        if thread.is_alive():
            _native.stop_logging()
            thread.join(timeout=1)

    thread = threading.Thread(target=forward, name="hazcat-log", daemon=True)
    # No thread can start while the interpreter exits.
    with contextlib.suppress(RuntimeError):
        thread.start()
        atexit.register(finish)
