"""How the package speaks to its user: one error for their mistakes, one log on standard error."""

import difflib
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """A mistake that the user can mend. Its message, a line or two, names the cause and the remedy."""


def suggest(wrong: str, valid: Iterable[str], prefix: str = "") -> str:
    """The sentence that follows an unknown name: the nearest valid one, or all of them if none is near."""
    names = sorted(valid)
    longer = [name for name in names if f"_{wrong}_" in f"_{name}_"]  # num_train_epochs, for epochs
    cutoff = 0 if longer or len(names) > 20 else 0.6
    if nearest := difflib.get_close_matches(wrong, longer or names, n=1, cutoff=cutoff):
        return f"Did you mean {prefix}{nearest[0]}?"
    return f"Choose from {', '.join(prefix + name for name in names)}."


class _StandardErrorHandler(logging.Handler):
    """Looks up `sys.stderr` for each message, because the progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


log = logging.getLogger("hf_pretrain")
log.addHandler(_StandardErrorHandler())
log.setLevel(logging.INFO)
log.propagate = False


@contextmanager
def each_message_once() -> Iterator[set[str]]:
    """For work that reads a file several times, and would say the same of it each time. Yields what has been said."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    log.addFilter(is_new)
    try:
        yield said
    finally:
        log.removeFilter(is_new)
