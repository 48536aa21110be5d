"""One error for the user's mistakes, and one log."""

import logging
from collections import Counter
from numbers import Integral

log = logging.getLogger("hf_pretrain")


class UserError(ValueError):
    """A mistake that the user can mend. Its message, a line or two, names the cause and the remedy."""


class Tally:
    """Counts warnings, so that a thousand rows with the same matter give one line."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}

    def count(self, matter: str, where: str) -> None:
        self._counts[matter] += 1
        self._first_places.setdefault(matter, where)

    def close(self) -> None:
        for matter, count in self._counts.items():
            log.warning(f"{matter}: {count:,} (the first is {self._first_places[matter]}).")


def require_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise UserError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < 1:
        raise UserError(f"{name} must be at least 1, not {value}.")
    return int(value)
