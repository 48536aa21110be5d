"""The metrics, as `evaluate` modules that need no network. scikit-learn, SciPy and seqeval do the arithmetic.

Each `compute` returns the figures by name, and `per_class` where there are classes. Each module can also score any
resample of its rows, which gives the interval.
"""

import difflib
import re
import string
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import datasets
import evaluate
import numpy as np
from scipy import stats
from seqeval.metrics.sequence_labeling import get_entities
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from hf_pretrain.tasks.schemes import parse_tag
from hf_pretrain.text import chinese

Statistic = Callable[[np.ndarray], float]  # row numbers, with repeats -> the figure for those rows

_RESAMPLES = 1000
_TEXT, _NUMBER = datasets.Value("string"), datasets.Value("float64")


class Scorer(evaluate.Metric):
    prediction_type: Any
    reference_type: Any

    def __init__(self) -> None:
        super().__init__(keep_in_memory=True)

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features({"predictions": self.prediction_type, "references": self.reference_type})
        return evaluate.MetricInfo(description=self.__doc__ or "", citation="", features=features)

    def _compute(self, predictions: Any, references: Any, **options: Any) -> dict[str, Any]:
        with warnings.catch_warnings():  # about constant predictions, which the caller reports in its own words
            warnings.simplefilter("ignore")
            return self.figures(predictions[:], references[:], **options)

    def figures(self, predictions: list[Any], references: list[Any], **options: Any) -> dict[str, Any]:
        raise NotImplementedError

    def statistic(self, name: str, predictions: list[Any], references: list[Any]) -> Statistic:
        raise NotImplementedError

    def is_constant(self, values: list[Any]) -> bool:
        return all(value == values[0] for value in values)

    def resampled(self, name: str, predictions: list[Any], references: list[Any]) -> np.ndarray:
        """One figure for each bootstrap resample of the rows. They are always the same, so two models' are paired."""
        statistic, rows = self.statistic(name, predictions, references), len(references)
        random = np.random.default_rng(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return np.nan_to_num([statistic(random.integers(rows, size=rows)) for _ in range(_RESAMPLES)])


def _f1(right: float, found: float, wanted: float) -> float:
    return float(2 * right / (found + wanted)) if right else 0.0


def _set_figures(found: Sequence[set[Any]], wanted: Sequence[set[Any]], kind: Callable[[Any], str]) -> dict[str, Any]:
    """Precision, recall and F1 over the items of all rows, overall and for each `kind` of item."""
    hits = [ours & theirs for ours, theirs in zip(found, wanted, strict=True)]
    right, guessed, gold = (Counter(kind(item) for row in rows for item in row) for rows in (hits, found, wanted))

    def figures(hit: int, guesses: int, total: int) -> dict[str, float]:
        return {"precision": hit / max(guesses, 1), "recall": hit / max(total, 1), "f1": _f1(hit, guesses, total)}

    per_class = {
        name: figures(right[name], guessed[name], gold[name]) | {"support": gold[name]}
        for name in sorted(guessed | gold)
    }
    return {**figures(right.total(), guessed.total(), gold.total()), "per_class": per_class}


def _set_f1(found: Sequence[set[Any]], wanted: Sequence[set[Any]]) -> Statistic:
    sizes = np.array([(len(ours & theirs), len(ours), len(theirs)) for ours, theirs in zip(found, wanted, strict=True)])
    return lambda rows: _f1(*sizes[rows].sum(0))


class ClassScorer(Scorer):
    """One class a row. `f1` is that of the class `positive` if there is one, or else the mean over the classes."""

    prediction_type = reference_type = _TEXT

    def figures(self, predictions: list[str], references: list[str], **options: Any) -> dict[str, Any]:
        names = sorted({*predictions, *references})
        table = metrics.precision_recall_fscore_support(references, predictions, labels=names, zero_division=0)
        per_class = {
            name: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "support": int(support)}
            for name, precision, recall, f1, support in zip(names, *table, strict=True)
        }
        positive = options.get("positive")
        return {
            "accuracy": float(metrics.accuracy_score(references, predictions)),
            "f1": float(table[2].mean()) if positive is None else per_class.get(positive, {"f1": 0.0})["f1"],
            "matthews_correlation": float(metrics.matthews_corrcoef(references, predictions)),
            "per_class": per_class,
        }

    def statistic(self, name: str, predictions: list[str], references: list[str]) -> Statistic:
        guessed, gold = np.unique([predictions, references], return_inverse=True)[1].reshape(2, -1)
        if name == "matthews_correlation":
            return lambda rows: metrics.matthews_corrcoef(gold[rows], guessed[rows])
        return lambda rows: (gold[rows] == guessed[rows]).mean()


class MultiLabelScorer(Scorer):
    """Any number of classes a row. `accuracy` needs all of a row's to be right; `f1` pools every decision."""

    prediction_type = reference_type = datasets.List(_TEXT)

    def figures(self, predictions: list[list[str]], references: list[list[str]], **options: Any) -> dict[str, Any]:
        pooled = _set_figures([*map(set, predictions)], [*map(set, references)], str)
        flags = MultiLabelBinarizer().fit([*predictions, *references, [""]]).transform  # never with no column at all
        return {
            "f1": pooled["f1"],
            "f1_macro": float(np.mean([figures["f1"] for figures in pooled["per_class"].values()] or 0)),
            "accuracy": float(metrics.accuracy_score(flags(references), flags(predictions))),
            "per_class": pooled["per_class"],
        }

    def statistic(self, name: str, predictions: list[list[str]], references: list[list[str]]) -> Statistic:
        return _set_f1([*map(set, predictions)], [*map(set, references)])


class NumberScorer(Scorer):
    """A number a row. The correlation of a constant is given as 0."""

    prediction_type = reference_type = _NUMBER

    def figures(self, predictions: list[float], references: list[float], **options: Any) -> dict[str, Any]:
        varies = len(set(predictions)) > 1 and len(set(references)) > 1
        return {
            "pearson": float(stats.pearsonr(predictions, references).statistic) if varies else 0.0,
            "spearmanr": float(stats.spearmanr(predictions, references).statistic) if varies else 0.0,
            "rmse": float(metrics.root_mean_squared_error(references, predictions)),
        }

    def statistic(self, name: str, predictions: list[float], references: list[float]) -> Statistic:
        both = np.array([predictions, references])
        return lambda rows: np.corrcoef(both[:, rows])[0, 1]


def entities(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """The (kind, first word, last word) of each entity, in BIO, IOB1, BIOES, BILOU or BMES, as conlleval reads them."""
    usual = ["O" if place == "O" else f"{place}-{kind or 'entity'}" for place, kind in map(parse_tag, tags)]
    return set(get_entities(usual))


class TagScorer(Scorer):
    """A tag a word. With `by_entity`, an entity is right only if its kind and both its ends are."""

    prediction_type = reference_type = datasets.List(_TEXT)

    def is_constant(self, values: list[list[str]]) -> bool:
        return len({tag for tags in values for tag in tags}) == 1

    def figures(self, predictions: list[list[str]], references: list[list[str]], **options: Any) -> dict[str, Any]:
        if options.get("by_entity"):
            return _set_figures([*map(entities, predictions)], [*map(entities, references)], lambda entity: entity[0])
        by_word = _set_figures(_placed(predictions), _placed(references), lambda word: word[1])
        return {"accuracy": by_word["f1"], "per_class": by_word["per_class"]}

    def statistic(self, name: str, predictions: list[list[str]], references: list[list[str]]) -> Statistic:
        if name == "accuracy":
            return _set_f1(_placed(predictions), _placed(references))
        return _set_f1([*map(entities, predictions)], [*map(entities, references)])


def _placed(sentences: list[list[str]]) -> list[set[tuple[int, str]]]:
    """With one guess for each word, F1 over (position, tag) is the accuracy."""
    return [set(enumerate(tags)) for tags in sentences]


def answer_scores(prediction: str, answers: Sequence[str]) -> tuple[float, float]:
    """Exact match and F1 against the best of `answers`: SQuAD's by word, and CMRC 2018's by character for Chinese."""
    in_chinese = chinese.census("".join([prediction, *answers])).characters > 0
    guess, best = _answer_tokens(prediction, in_chinese), (0.0, 0.0)
    for gold in [tokens for answer in answers if (tokens := _answer_tokens(answer, in_chinese))] or [[]]:
        if in_chinese:
            shared = difflib.SequenceMatcher(None, guess, gold, autojunk=False).find_longest_match().size
        else:
            shared = (Counter(guess) & Counter(gold)).total()
        best = (
            max(best[0], float(guess == gold)),
            max(best[1], _f1(shared, len(guess), len(gold)), float(guess == gold)),
        )
    return best


def _answer_tokens(text: str, in_chinese: bool) -> list[str]:
    if in_chinese:
        return chinese.split_characters("".join(c for c in text.lower() if not unicodedata.category(c).startswith("P")))
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(str.maketrans("", "", string.punctuation))).split()


class AnswerScorer(Scorer):
    """An answer a row, against any number of right ones. The empty answer is right where there are none."""

    prediction_type, reference_type = _TEXT, datasets.List(_TEXT)

    def figures(self, predictions: list[str], references: list[list[str]], **options: Any) -> dict[str, Any]:
        scores = np.array([*map(answer_scores, predictions, references)])
        answerable = np.array([bool(answers) for answers in references])

        def means(rows: np.ndarray) -> dict[str, float]:
            return dict(zip(("exact_match", "f1"), rows.mean(0).tolist(), strict=True))

        groups = {"has an answer": scores[answerable], "has none": scores[~answerable]}
        per_class = {name: means(rows) | {"support": len(rows)} for name, rows in groups.items() if len(rows)}
        return {**means(scores), "per_class": per_class if len(per_class) > 1 else {}}

    def statistic(self, name: str, predictions: list[str], references: list[list[str]]) -> Statistic:
        f1 = np.array([*map(answer_scores, predictions, references)])[:, 1]
        return lambda rows: f1[rows].mean()
