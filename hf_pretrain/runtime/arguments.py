"""What a loaded model is called with, as the rows of its task."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from .kinds import Answers, SpanAnswers, TagAnswers, VectorAnswers
from .messages import Tally, UserError
from .rows import Question, Row, TaggedSentence, TextExample, encodable, is_missing
from .words import split_sentence

_NAMED_PAIRS = (("question", "context"), ("question", "passage"), ("text", "text_pair"), ("premise", "hypothesis"))
_KEYS = "Its keys are text; text and text_pair; or question and context."
INPUT_NAMES = {name for pair in _NAMED_PAIRS for name in pair}


def rows_of(
    inputs: object, second: object, task: Answers[Row], segment: Callable[[str], str]
) -> tuple[list[Any], bool]:
    """Turn a call's arguments into rows, and tell whether they came as a list."""
    items, is_list = _items(inputs, second, task)
    if not (isinstance(task, TagAnswers) or task.takes_pairs) and set(map(type, items)) == {str}:  # as is usual
        texts = enumerate(map(str.strip, map(encodable, cast(Sequence[str], items))), 1)
        return [TextExample(text, None, None, f"Input {number}", None) for number, text in texts], is_list
    numbered = [(item, f"Input {number}") for number, item in enumerate(items, 1)]
    if isinstance(task, TagAnswers):
        report, tagger = Tally(), task.tagger(segment)
        rows = [
            TaggedSentence([_text(word, where) for word in item], None, where)
            if isinstance(item, list | tuple)
            else split_sentence(_text(item, where), tagger, report, where)
            for item, where in numbered
        ]
        report.close()
        return rows, is_list
    return [_row(item, where, task) for item, where in numbered], is_list


def _items(inputs: object, second: object, task: Answers[Row]) -> tuple[Sequence[object], bool]:
    if isinstance(inputs, Mapping) and second is None:
        if (named := _named(inputs, task)) is None:
            raise UserError(f"The input has no text. {_KEYS}")
        if isinstance(named, tuple) and all(map(_is_one_text, named)):
            return [named], False
        inputs, second = named if isinstance(named, tuple) else (named, None)
        if second is None and not _is_one_text(inputs):  # a batch of columns, as `Dataset.map` gives one
            return _listed(inputs), True
    if second is not None:
        if task.takes_pairs is False:
            raise UserError("This model takes one text, and was given two. Put several texts in a list.")
        if _is_one_text(inputs) and _is_one_text(second):
            return [(inputs, second)], False
        firsts, seconds = _listed(inputs), _listed(second)
        if _is_one_text(inputs) or _is_one_text(second):  # as with many questions about one passage
            return [(first, other) for first in firsts for other in seconds], True
        if len(firsts) != len(seconds):
            raise UserError(f"There are {len(firsts):,} first texts and {len(seconds):,} second ones. Give as many.")
        return list(zip(firsts, seconds, strict=True)), True
    if _is_one_text(inputs):
        return [inputs], False
    items = _listed(inputs)
    if any(issubclass(kind, Mapping) for kind in set(map(type, items))):
        items = [_named(item, task) if isinstance(item, Mapping) else item for item in items]
        if all(item is None for item in items):
            raise UserError(f"No input has a text. {_KEYS}")
        return items, True
    is_two_texts = len(items) == 2 and all(map(_is_one_text, items)) and not all(map(is_missing, items))
    may_be_a_pair = isinstance(inputs, tuple) and not isinstance(task, VectorAnswers) and task.takes_pairs is None
    if is_two_texts and (task.takes_pairs or may_be_a_pair):
        return [items], False
    return items, True


def _is_one_text(given: object) -> bool:
    return isinstance(given, str) or is_missing(given)


def _listed(given: object) -> list[object]:
    if _is_one_text(given):
        return [given]
    if isinstance(given, bytes | set | frozenset) or not isinstance(given, Iterable):
        raise UserError(f"A model is called with a text or a list of texts, not with {type(given).__name__}.")
    return list(given)


def _row(item: object, where: str, task: Answers[Row]) -> TextExample | Question:
    if is_missing(item) and task.takes_pairs:
        item = (None, None)
    is_question = isinstance(task, SpanAnswers)
    if not isinstance(item, list | tuple):
        text = _text(item, where)
        if task.takes_pairs:
            wanted = "a question and its passage" if is_question else "two texts"
            raise UserError(f"{where} is one text, and this model takes {wanted}. Give both, as two arguments.")
        return TextExample(text.strip(), None, None, where, None)
    if task.takes_pairs is False:
        raise UserError(f"{where} is a {type(item).__name__}, and this model takes one text. Give a string.")
    if len(item) != 2:
        raise UserError(f"{where} has {len(item)} items. Give two texts.")
    first, second = (_text(text, where) for text in item)
    if is_question:
        return Question(first.strip(), second, None, where)
    return TextExample(first.strip(), second.strip(), None, where, None)


def _named(item: Mapping[str, object], task: Answers[Row]) -> object:
    """Return the text or two texts under the keys of training, or else the usual ones. None if there are none."""
    trained = task.settings.trained_columns or {}
    own = [trained[noun] for noun in ("question", "passage", "text", "second text") if noun in trained]
    for keys in (own, *_NAMED_PAIRS, ("text",)):
        if keys and all(key in item for key in keys):
            texts = tuple("" if item[key] is None else item[key] for key in keys)
            return texts if len(texts) == 2 else texts[0]
    return None


def _text(given: object, where: str) -> str:
    if is_missing(given):
        return ""
    if not isinstance(given, str):
        raise UserError(f"{where} has {type(given).__name__} where a text should be. Give a string.")
    return encodable(given)
