"""Which columns of a table `predict` wrote. They are a model's guesses, and must not pass for a person's labels."""

import re
from collections.abc import Callable, Sequence

# The columns that `predict` adds for each kind of model, in their order.
_LAYOUTS = (("label", "score"), ("answer", "start", "end", "score"), ("words", "tags", "entities"), ("embedding",))
_RENAMED = re.compile(r"^(predicted_)+")
_RANKED = re.compile(r"top_k|(label|score|answer|start|end)_\d+")
_NUMBER = re.compile(r"-?\d+(?:[.,](\d+))?([eE][-+]?\d+)?")
_TYPED_DECIMALS = 4  # the most that a person gives a score


def find_predicted(columns: Sequence[str], texts_in: Callable[[int], list[str]]) -> frozenset[int]:
    """Find the runs of columns that have the names which `predict` gives, and hold what a model computes.

    Args:
        columns: The table's header.
        texts_in: Gives the first filled cells of the column at a position, as text.
    """
    names = [_RENAMED.sub("", column) for column in columns]
    found: set[int] = set()
    for layout in _LAYOUTS:
        for start in range(len(names)):
            end = start + len(layout)
            if tuple(names[start:end]) != layout:
                continue
            last = texts_in(end - 1)
            if layout[-1] == "score":
                is_computed = _are_computed_scores(last)
            else:
                is_computed = all("score" in text if layout[-1] == "entities" else text[0] == "[" for text in last)
            if is_computed:
                while end < len(names) and _RANKED.fullmatch(names[end]):
                    end += 1
                # A tagger's words are no guess, and where the input was no table they are all that is left of it.
                found.update(range(start + (start == 0 and layout[0] == "words"), end))
    return frozenset(found)


def _are_computed_scores(texts: list[str]) -> bool:
    """A user's own `label,score` has round numbers. A model's have many decimals, unless it is always certain."""
    numbers = [number for text in texts for number in _NUMBER.finditer(text)]
    is_certain = all(number[0] in ("1", "1.0") for number in numbers)
    return is_certain or any(len(number[1] or "") > _TYPED_DECIMALS for number in numbers)
