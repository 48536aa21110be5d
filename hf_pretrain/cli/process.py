"""What the command line sets for its whole process. The library itself sets none of it."""

import atexit
import ctypes
import gc
import io
import logging
import os
import platform
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TextIO

from hf_pretrain.messages import log, printable

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def set_up() -> None:
    show_log()
    keep_freed_memory()
    spin_briefly()
    gc.set_threshold(100_000)  # the libraries make a million lasting objects, and each full collection visits them all


def run_and_exit(main: Callable[[], int]) -> NoReturn:
    """Once the other exit handlers have run, leave at once: taking torch's objects apart would take two seconds."""
    status: list[int] = []

    def leave() -> None:
        if status:
            with suppress(OSError):
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(status[0])

    atexit.register(leave)  # the first to be registered runs last
    status.append(main())
    sys.exit(status[0])


def say(message: str) -> None:
    """Print on standard error. That nobody reads it any more, as under `2>&1 | head`, is no reason to stop a run."""
    try:
        print(printable(message), file=sys.stderr, flush=True)
    except OSError:
        close_quietly(sys.stderr)


def close_quietly(stream: TextIO) -> None:
    """Send the rest to nowhere, or each later write and the flush at exit would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _StandardErrorHandler(logging.Handler):
    """Looks up `sys.stderr` for each message, because the progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage())


_HANDLER = _StandardErrorHandler()


def show_log() -> None:
    log.addHandler(_HANDLER)
    log.setLevel(logging.INFO)
    log.propagate = False


def silence_other_ranks() -> None:
    """Let only the first of the processes that train together print the log and the results."""
    if os.environ.get("RANK", "0") != "0":
        log.setLevel(logging.ERROR)
        sys.stdout = io.StringIO()


def spin_briefly() -> None:
    """Shorten the spinning of waiting threads, which takes the core that another needs.

    torch, NumPy and SciPy each have their own threads, and read this as they are imported.
    """
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # the logarithm of a number of cycles
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def keep_freed_memory() -> None:
    """Let the heap keep freed pages, which glibc would return at once, to give the next large tensor fresh ones.

    Faulting them in again on every step costs a small model a third of its time.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 256 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
