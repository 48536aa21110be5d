"""Which columns `predict` or `review` wrote. They are a model's guesses, and must not pass for a person's labels."""

import re
from collections.abc import Callable, Sequence

SUGGESTION = "suggestion"  # the column that `review` adds

# The columns that `predict` adds for each kind of model.
_LAYOUTS = (("answer", "start", "end", "score"), ("label", "score"), ("words", "tags", "entities"), ("embedding",))
_RENAMED = re.compile(r"^(predicted[\W_]?)+")
_RANKED = re.compile(r"top_k|(label|score|answer|start|end)_\d+")
_NUMBER = re.compile(r"-?(\d+(?:[.,]\d+)?)(?:[eE][-+]?\d+)?")
_TYPED_DIGITS = 4  # the most significant digits that a person gives a score


def find_predicted(columns: Sequence[str], texts_in: Callable[[int], list[str]]) -> frozenset[int]:
    """Find the sets of columns that have the names which `predict` gives, and hold what a model computes.

    Args:
        columns: The table's header.
        texts_in: Gives the first filled cells of the column at a position, as text.
    """
    # Of `label` and `predicted_label` the longer is ours, so it is at the top of its name's stack.
    stacks: dict[str, list[int]] = {}
    for position in sorted(range(len(columns)), key=lambda position: len(columns[position])):
        stacks.setdefault(_RENAMED.sub("", columns[position].strip().casefold()), []).append(position)
    found: set[int] = set()
    for layout in _LAYOUTS:
        while all(map(stacks.get, layout)) and _are_computed({name: texts_in(stacks[name][-1]) for name in layout}):
            found.update(stacks[name].pop() for name in layout)
    if found:
        found.update(position for name, stack in stacks.items() if _RANKED.fullmatch(name) for position in stack)
    if len(found) == len(columns):  # a tagger's words are all that is left of an input that was no table
        found -= {position for position in found if columns[position] == "words"}
    if SUGGESTION in columns and not _is_the_text(columns.index(SUGGESTION), columns, texts_in):
        found.add(columns.index(SUGGESTION))
    return frozenset(found)


def _is_the_text(position: int, columns: Sequence[str], texts_in: Callable[[int], list[str]]) -> bool:
    """Whether a column is a table's text, as people's own suggestions may be: none is called so, and none is longer."""
    lengths = [sum(map(len, texts_in(column))) for column in range(len(columns))]
    return "text" not in columns and lengths[position] == max(lengths)


def _are_computed(cells: dict[str, list[str]]) -> bool:
    """Whether these columns, by name, hold a model's output. A user's own `label,score` has round numbers."""
    if "embedding" in cells:
        return all(text.startswith("[") for text in cells["embedding"])
    if "entities" in cells:
        return all("score" in text for text in cells["entities"])
    numbers = [number for text in cells["score"] for number in _NUMBER.finditer(text)]
    unrounded = {number[0] for number in numbers if len(re.sub(r"\D", "", number[1]).strip("0")) > _TYPED_DIGITS}
    if unrounded.intersection(cells.get("label", ())):  # regression gives its number twice
        return True
    scores = [float(number[0].replace(",", ".")) for number in numbers]
    if not scores:
        return not any(cells.values())  # no label was likely enough, or no row had text
    are_probabilities = max(scores) <= 1 and (min(scores) > 0 or "answer" in cells)
    return are_probabilities and (bool(unrounded) or min(scores) == 1)
