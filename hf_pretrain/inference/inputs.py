"""What a loaded model is called with, as the rows of its task."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from hf_pretrain.files.tables import cell_text
from hf_pretrain.messages import UserError
from hf_pretrain.tasks.qa import QuestionAnswering
from hf_pretrain.tasks.readers import Question, TaggedSentence, TextExample
from hf_pretrain.tasks.readers.reading import Report
from hf_pretrain.tasks.readers.running_text import split_sentence
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task

_NAMED_PAIRS = (("question", "context"), ("question", "passage"), ("text", "text_pair"), ("premise", "hypothesis"))
INPUT_NAMES = {name for pair in _NAMED_PAIRS for name in pair}


def rows_of(inputs: Any, second: Any, task: Task[Any] | None, segment: Callable[[str], str]) -> tuple[list[Any], bool]:
    """The rows, and whether they came as a list."""
    items, is_list = _items(inputs, second, task)
    if isinstance(task, Tagging):
        report, tagger = Report(), task.tagger(segment)
        rows = [
            TaggedSentence([_text(word, where) for word in item], None, where)
            if isinstance(item, list | tuple)
            else split_sentence(_text(item, where), tagger, report, where)
            for item, where in _numbered(items)
        ]
        report.close()
        return rows, is_list
    return [_row(item, where, task) for item, where in _numbered(items)], is_list


def _numbered(items: list[Any]) -> Iterable[tuple[Any, str]]:
    return ((item, f"Input {number}") for number, item in enumerate(items, 1))


def _takes_pairs(task: Task[Any] | None) -> bool | None:
    """None where a checkpoint does not say, as someone else's does not."""
    if task is None:
        return None
    if isinstance(task, Tagging):
        return False
    return True if isinstance(task, QuestionAnswering) or task.settings.task == "nli" else task.settings.pair


def _items(inputs: Any, second: Any, task: Task[Any] | None) -> tuple[list[Any], bool]:
    if second is not None:
        if _takes_pairs(task) is False:
            raise UserError("This model takes one text, and was given two. Put several texts in a list.")
        if isinstance(inputs, str) and isinstance(second, str):
            return [(inputs, second)], False
        firsts, seconds = _listed(inputs), _listed(second)
        if isinstance(inputs, str) or isinstance(second, str):  # as with many questions about one passage
            return [(first, other) for first in firsts for other in seconds], True
        if len(firsts) != len(seconds):
            raise UserError(f"There are {len(firsts):,} first texts and {len(seconds):,} second ones. Give as many.")
        return list(zip(firsts, seconds, strict=True)), True
    if isinstance(inputs, str | Mapping):
        return [inputs], False
    items = _listed(inputs)
    is_two_texts = len(items) == 2 and all(isinstance(item, str) for item in items)
    may_be_a_pair = isinstance(inputs, tuple) and task is not None and _takes_pairs(task) is None
    if is_two_texts and (_takes_pairs(task) or may_be_a_pair):
        return [items], False
    return items, True


def _listed(given: Any) -> list[Any]:
    if isinstance(given, str):
        return [given]
    if isinstance(given, bytes | set | frozenset) or not isinstance(given, Iterable):
        raise UserError(f"A model is called with a text or a list of texts, not with {type(given).__name__}.")
    return list(given)


def _row(item: Any, where: str, task: Task[Any] | None) -> TextExample | Question:
    if isinstance(item, Mapping):
        item = _named(item, where)
    is_question = isinstance(task, QuestionAnswering)
    if not isinstance(item, list | tuple):
        text = _text(item, where)
        if _takes_pairs(task):
            wanted = "a question and its passage" if is_question else "two texts"
            raise UserError(f"{where} is one text, and this model takes {wanted}. Give both, as two arguments.")
        return TextExample(text.strip(), None, None, where, None)
    if _takes_pairs(task) is False:
        raise UserError(f"{where} is a {type(item).__name__}, and this model takes one text. Give a string.")
    if len(item) != 2:
        raise UserError(f"{where} has {len(item)} items. Give two texts.")
    first, second = (_text(text, where) for text in item)
    if is_question:
        return Question(first.strip(), second, None, where)
    return TextExample(first.strip(), second.strip(), None, where, None)


def _named(item: Mapping[Any, Any], where: str) -> Any:
    for first, second in _NAMED_PAIRS:
        if first in item and second in item:
            return item[first], item[second]
    if "text" not in item:
        raise UserError(f"{where} has no text. Its keys are text; text and text_pair; or question and context.")
    return item["text"]


def _text(given: Any, where: str) -> str:
    if not isinstance(given, str):
        raise UserError(f"{where} has {type(given).__name__} where a text should be. Give a string.")
    return cell_text(given)
