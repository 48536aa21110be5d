"""How the package speaks to its user: one error for their mistakes, and one log, which the command line shows."""

import difflib
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from hf_pretrain.runtime.messages import UserError as UserError
from hf_pretrain.runtime.messages import log as log
from hf_pretrain.runtime.messages import require_count as require_count


def printable(text: str) -> str:
    """Spell out control characters, so that a user's data cannot steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", text)


def suggest(wrong: str, valid: Iterable[str], prefix: str = "") -> str:
    """Return a sentence that offers the valid name nearest to a wrong one, or all of them if none is near."""
    names = sorted(valid)
    longer = [name for name in names if f"_{wrong}_" in f"_{name}_"]  # num_train_epochs, for epochs
    cutoff = 0 if longer or len(names) > 20 else 0.6
    if nearest := difflib.get_close_matches(wrong, longer or names, n=1, cutoff=cutoff):
        return f"Did you mean {prefix}{nearest[0]}?"
    return f"Choose from {', '.join(prefix + name for name in names)}."


@contextmanager
def each_message_once(said: set[str] | None = None) -> Iterator[set[str]]:
    """Log no message twice, as work that reads a file several times would. Yield the set of what has been said."""
    said = set() if said is None else said

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    log.addFilter(is_new)
    try:
        yield said
    finally:
        log.removeFilter(is_new)
