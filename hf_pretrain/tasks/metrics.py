"""The metrics, as `evaluate` modules that need no network.

Each figure is defined once, as a function of some rows. `compute` gives it all rows, and the bootstrap resamples them.
So that resampling is quick, F1 is computed here from counts. The tests compare it with scikit-learn and seqeval.
"""

import difflib
import re
import string
import warnings
from collections import Counter
from collections.abc import Callable, Sequence, Set
from typing import ClassVar, Generic, TypedDict, TypeVar, Unpack

import datasets
import evaluate
import numpy as np
from scipy import stats

from hf_pretrain.messages import UserError, suggest
from hf_pretrain.runtime import chinese
from hf_pretrain.runtime.schemes import SCHEME_TAG, entity_spans, parse_tag

Statistic = Callable[[np.ndarray], float]  # row numbers, perhaps with repeats -> the figure for those rows
Statistics = dict[str, Statistic]
PerClass = dict[str, dict[str, float]]
Guess = TypeVar("Guess")  # what a model says of one row
Gold = TypeVar("Gold")  # what that is scored against
Item = tuple[str, *tuple[int, ...]]  # a class, and where in its row it was found
Names = list[str]  # a row's classes, tags or right answers

_RESAMPLES = 1000
_TEXT, _ID, _NUMBER = datasets.Value("string"), datasets.Value("int64"), datasets.Value("float64")


class Options(TypedDict, total=False):
    """What a metric may be told beside the rows. Each metric's docstring explains its own option."""

    positive: str | None
    by_entity: bool | None
    in_chinese: bool


class Metric(evaluate.Metric, Generic[Guess, Gold]):
    column_types: ClassVar[list[tuple[object, object]]]  # those that a prediction and its reference may have

    def __init__(self) -> None:
        super().__init__(keep_in_memory=True)

    def _info(self) -> evaluate.MetricInfo:
        features = [
            datasets.Features({"predictions": prediction, "references": reference})
            for prediction, reference in self.column_types
        ]
        return evaluate.MetricInfo(description=self.__doc__ or "", citation="", features=features)

    def _compute(
        self, predictions: list[Guess], references: list[Gold], **options: Unpack[Options]
    ) -> dict[str, float]:
        return self.figures(predictions[:], references[:], **options)

    def figures(self, predictions: list[Guess], references: list[Gold], **options: Unpack[Options]) -> dict[str, float]:
        """Return what `compute` does, without sending the rows through Arrow."""
        statistics = self.statistics(predictions, references, **options)
        every_row = np.arange(len(references))
        with warnings.catch_warnings(action="ignore"):  # about constant predictions, which callers report themselves
            return {name: float(statistic(every_row)) for name, statistic in statistics.items()}

    def resampled(
        self, name: str, predictions: list[Guess], references: list[Gold], **options: Unpack[Options]
    ) -> np.ndarray:
        """Compute a figure on each bootstrap resample. The resamples are fixed, so two models' figures are paired."""
        statistic = self.statistics(predictions, references, **options)[name]
        rows, random = len(references), np.random.default_rng(0)
        with warnings.catch_warnings(action="ignore"):
            return np.array([statistic(random.integers(rows, size=rows)) for _ in range(_RESAMPLES)], float)

    def statistics(self, predictions: list[Guess], references: list[Gold], **options: Unpack[Options]) -> Statistics:
        raise NotImplementedError

    def per_class(self, predictions: list[Guess], references: list[Gold], **options: Unpack[Options]) -> PerClass:
        return {}

    def verdicts(self, prediction: Guess, reference: Gold, **options: Unpack[Options]) -> list[bool]:
        """Tell whether each thing that one prediction claims is right."""
        return [prediction == reference]

    def is_constant(self, values: list[Guess] | list[Gold]) -> bool:
        return all(value == values[0] for value in values)


def _precision_recall_f1(right: float, found: float, wanted: float) -> dict[str, float]:
    return {
        "precision": float(right / max(found, 1)),
        "recall": float(right / max(wanted, 1)),
        "f1": float(2 * right / max(found + wanted, 1)),
    }


class _Matches:
    """The items that were found in each row, beside those wanted."""

    def __init__(self, found: Sequence[Set[Item]], wanted: Sequence[Set[Item]]) -> None:
        right = [ours & theirs for ours, theirs in zip(found, wanted, strict=True)]
        self._sides = (right, found, wanted)
        self._sizes = np.array([[len(items) for items in side] for side in self._sides]).T  # [rows, 3]

    def pooled(self, name: str) -> Statistic:
        return lambda rows: _precision_recall_f1(*self._sizes[rows].sum(0))[name]

    def macro_f1(self, rows: np.ndarray) -> float:
        return float(np.mean([figures["f1"] for figures in self.per_class(rows).values()] or 0))

    def accuracy(self, rows: np.ndarray) -> float:
        """Return the fraction of rows with nothing missed and nothing added."""
        return float((np.ptp(self._sizes[rows], axis=1) == 0).mean())

    def per_class(self, rows: np.ndarray | None = None) -> PerClass:
        chosen = range(len(self._sizes)) if rows is None else rows
        right, found, wanted = (Counter(item[0] for row in chosen for item in side[row]) for side in self._sides)
        return {
            name: _precision_recall_f1(right[name], found[name], wanted[name]) | {"support": wanted[name]}
            for name in sorted(found | wanted)
        }


class ClassMetric(Metric[str, str]):
    """One class a row, by name or id. `f1` is that of the class `positive`, or without it the mean over the classes."""

    column_types: ClassVar = [(_TEXT, _TEXT), (_ID, _ID)]

    def statistics(self, predictions: list[str], references: list[str], **options: Unpack[Options]) -> Statistics:
        matches = self._matches(predictions, references)
        guessed, gold = np.unique([predictions, references], return_inverse=True)[1].reshape(2, -1)
        positive = options.get("positive")

        def f1(rows: np.ndarray) -> float:
            if positive is None:
                return matches.macro_f1(rows)
            return matches.per_class(rows).get(positive, {"f1": 0.0})["f1"]

        return {
            "accuracy": lambda rows: (guessed[rows] == gold[rows]).mean(),
            "f1": f1,
            "matthews_correlation": lambda rows: _matthews_correlation(gold[rows], guessed[rows]),
        }

    def per_class(self, predictions: list[str], references: list[str], **options: Unpack[Options]) -> PerClass:
        return self._matches(predictions, references).per_class()

    def _matches(self, predictions: list[str], references: list[str]) -> _Matches:
        return _Matches([{(name,)} for name in predictions], [{(name,)} for name in references])


def _matthews_correlation(gold: np.ndarray, guessed: np.ndarray) -> float:
    """Compute Matthews' correlation from the classes' counts, as Gorodkin (2004) does for any number of classes."""
    rows, classes = len(gold), max(gold.max(), guessed.max()) + 1
    true, given = (np.bincount(ids, minlength=classes).astype(float) for ids in (gold, guessed))
    spread = (rows**2 - true @ true) * (rows**2 - given @ given)
    return float((rows * np.count_nonzero(gold == guessed) - true @ given) / spread**0.5) if spread else 0.0


class MultiLabelMetric(Metric[Names, Names]):
    """A list of class names a row. `accuracy` needs all of a row's to be right; `f1` pools every decision."""

    column_types: ClassVar = [(datasets.List(_TEXT), datasets.List(_TEXT))]

    def statistics(self, predictions: list[Names], references: list[Names], **options: Unpack[Options]) -> Statistics:
        matches = self._matches(predictions, references)
        return {"f1": matches.pooled("f1"), "f1_macro": matches.macro_f1, "accuracy": matches.accuracy}

    def per_class(self, predictions: list[Names], references: list[Names], **options: Unpack[Options]) -> PerClass:
        return self._matches(predictions, references).per_class()

    def verdicts(self, prediction: Names, reference: Names, **options: Unpack[Options]) -> list[bool]:
        return [name in reference for name in prediction]

    def _matches(self, predictions: list[Names], references: list[Names]) -> _Matches:
        found, wanted = ([{(name,) for name in names} for names in side] for side in (predictions, references))
        return _Matches(found, wanted)


class NumberMetric(Metric[float, float]):
    """A number a row. The correlation of a constant is given as 0."""

    column_types: ClassVar = [(_NUMBER, _NUMBER)]

    def statistics(self, predictions: list[float], references: list[float], **options: Unpack[Options]) -> Statistics:
        both = np.array([predictions, references], float)  # [2, rows]
        return {
            "pearson": lambda rows: _correlation(both[:, rows]),
            "spearmanr": lambda rows: _correlation(stats.rankdata(both[:, rows], axis=1)),
            "rmse": lambda rows: np.sqrt(np.square(both[0, rows] - both[1, rows]).mean()),
        }


def _correlation(both: np.ndarray) -> float:
    return float(np.corrcoef(both)[0, 1]) if np.ptp(both, axis=1).all() else 0.0


def entities(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """Find each entity's (kind, first word, last word) in BIO, IOB1, BIOES, BILOU or BMES tags, as conlleval does."""
    return {(kind or "entity", first, last) for kind, first, last in entity_spans(map(parse_tag, tags))}


def _placed(tags: Sequence[str]) -> set[tuple[str, int]]:
    return {(tag, position) for position, tag in enumerate(tags)}


class TagMetric(Metric[Names, Names]):
    """A tag a word. With `by_entity`, which is the default for tags of a scheme, an entity's kind and ends count."""

    column_types: ClassVar = [(datasets.List(_TEXT), datasets.List(_TEXT))]

    def statistics(self, predictions: list[Names], references: list[Names], **options: Unpack[Options]) -> Statistics:
        by_entity, matches = self._matches(predictions, references, options.get("by_entity"))
        if by_entity:
            return {name: matches.pooled(name) for name in ("precision", "recall", "f1")}
        return {"accuracy": matches.pooled("f1")}  # with one guess for each word, the two are equal

    def per_class(self, predictions: list[Names], references: list[Names], **options: Unpack[Options]) -> PerClass:
        return self._matches(predictions, references, options.get("by_entity"))[1].per_class()

    def verdicts(self, prediction: Names, reference: Names, **options: Unpack[Options]) -> list[bool]:
        if not options["by_entity"]:
            return []
        wanted = entities(reference)
        return [entity in wanted for entity in sorted(entities(prediction), key=lambda entity: entity[1])]

    def is_constant(self, values: list[Names]) -> bool:
        return len({tag for tags in values for tag in tags}) == 1

    def _matches(
        self, predictions: list[Names], references: list[Names], by_entity: bool | None
    ) -> tuple[bool, _Matches]:
        if by_entity is None:
            by_entity = all(SCHEME_TAG.fullmatch(tag) for tags in references for tag in tags)
        items = entities if by_entity else _placed
        return by_entity, _Matches([items(tags) for tags in predictions], [items(tags) for tags in references])


# The marks that CMRC 2018's script drops, and the characters that it takes one by one.
_CMRC_MARKS = str.maketrans("", "", "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』")
_CMRC_HAN = "\u4e00-\u9fa5"
# It gives what lies between those to NLTK's word tokenizer, which parts these marks and a closing full stop.
_CMRC_TOKEN = re.compile(
    rf"""[{_CMRC_HAN}]|\.\.\.|[;@#$%&?!()\[\]{{}}<>"‘«»„]|,(?!\d)|\.(?=[\])}}>"']*\s*(?:[{_CMRC_HAN}]|$))|'s\b"""
)


def are_chinese(references: Sequence[Sequence[str]]) -> bool:
    """Tell whether a data set's answers are Chinese, allowing for many that are numbers or names in Latin letters."""
    texts = [answer for answers in references for answer in answers]
    return sum(chinese.census(text).characters > 0 for text in texts) > len(texts) / 4


def answer_scores(prediction: str, answers: Sequence[str], in_chinese: bool) -> tuple[float, float]:
    """Return exact match and F1 against the best of `answers`: SQuAD's by word, or CMRC 2018's by character."""
    normalize, split = (_cmrc_form, _cmrc_tokens) if in_chinese else (_squad_form, str.split)
    guess = normalize(prediction)
    golds = [gold for answer in answers if (gold := normalize(answer))] or [""]
    if guess in golds:
        return 1.0, 1.0
    found, f1 = split(guess), 0.0
    for wanted in map(split, golds):
        if in_chinese:
            shared = difflib.SequenceMatcher(None, found, wanted, autojunk=False).find_longest_match().size
        else:
            shared = (Counter(found) & Counter(wanted)).total()
        f1 = max(f1, _precision_recall_f1(shared, len(found), len(wanted))["f1"])
    return 0.0, f1


def _squad_form(text: str) -> str:
    unpunctuated = text.lower().translate(str.maketrans("", "", string.punctuation))
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", unpunctuated).split())


def _cmrc_form(text: str) -> str:
    return text.lower().strip().translate(_CMRC_MARKS)


def _cmrc_tokens(text: str) -> list[str]:
    return _CMRC_TOKEN.sub(r" \g<0> ", text).split()


class AnswerMetric(Metric[str, Names]):
    """An answer a row, against a list of right ones. The empty answer is right where there are none.

    One scorer serves all rows: CMRC's if `in_chinese`, which by default follows the references, and otherwise SQuAD's.
    """

    column_types: ClassVar = [(_TEXT, datasets.List(_TEXT))]

    def statistics(self, predictions: list[str], references: list[Names], **options: Unpack[Options]) -> Statistics:
        in_chinese = options.get("in_chinese", are_chinese(references))
        exact, f1 = np.array(
            [answer_scores(guess, right, in_chinese) for guess, right in zip(predictions, references, strict=True)]
        ).T
        return {"exact_match": lambda rows: exact[rows].mean(), "f1": lambda rows: f1[rows].mean()}

    def verdicts(self, prediction: str, reference: Names, **options: Unpack[Options]) -> list[bool]:
        exact, _ = answer_scores(prediction, reference, options["in_chinese"])
        return [bool(exact)]

    def per_class(self, predictions: list[str], references: list[Names], **options: Unpack[Options]) -> PerClass:
        answerable = np.array([bool(answers) for answers in references])
        if answerable.all() or not answerable.any():
            return {}
        statistics = self.statistics(predictions, references, **options)
        groups = {"has an answer": np.flatnonzero(answerable), "has none": np.flatnonzero(~answerable)}
        return {
            group: {name: float(statistic(rows)) for name, statistic in statistics.items()} | {"support": len(rows)}
            for group, rows in groups.items()
        }


_METRICS: dict[str, type[Metric]] = {
    "classification": ClassMetric,
    "multi_label": MultiLabelMetric,
    "regression": NumberMetric,
    "nli": ClassMetric,
    "tagging": TagMetric,
    "qa": AnswerMetric,
}


def load_metric(task: str) -> evaluate.Metric:
    """Return the `evaluate` module that scores a kind of task, for a `compute_metrics` of your own.

    Args:
        task: `classification`, `multi_label`, `regression`, `nli`, `tagging` or `qa`.
    """
    if task not in _METRICS:
        raise UserError(f"There is no metric for {task}. {suggest(str(task), _METRICS)}")
    return _METRICS[task]()
