"""The baseline that needs no pre-training: TF-IDF features under a linear model, for each kind of task."""

import pickle
import re
import warnings
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier

from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.qa import QuestionAnswering, WindowLogits, located_answers
from hf_pretrain.tasks.readers import Question, TaggedSentence, TextExample
from hf_pretrain.tasks.regression import Regression
from hf_pretrain.tasks.schemes import Grammar
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Prediction, Task
from hf_pretrain.text.chinese import HAN
from hf_pretrain.text.sentences import split_sentences

WORD = re.compile(rf"[^\W{HAN}]+|\S")  # a run of letters, or one mark or Chinese character

_WEAK_PENALTY = 10  # scikit-learn's C. Rows of unit length need a weaker penalty than its default.
_MOST_WEIGHTS = 2_000_000  # L-BFGS keeps twenty copies, so beyond these the same loss is minimised by SGD
_WRONG_PLACES = 40  # of a passage, that a training question is contrasted with


def _as_given(features: list[str]) -> list[str]:
    return features


def _words(text: str) -> list[str]:
    return WORD.findall(text.lower())


def _shape(word: str) -> str:
    return re.sub(
        r"(.)\1+",
        r"\1",
        "".join("9" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in word),
    )


def _logistic(features: Any, targets: Any) -> Any:
    count, classes = features.shape[0], len(set(targets))
    if classes <= 2 or features.shape[1] * classes <= _MOST_WEIGHTS:
        return LogisticRegression(C=_WEAK_PENALTY, max_iter=300).fit(features, targets)
    return SGDClassifier("log_loss", alpha=1 / (_WEAK_PENALTY * count), max_iter=15, random_state=0).fit(
        features, targets
    )


class Baseline(ABC):
    def __init__(self, task: Any, rows: list[Any]) -> None:
        self.task = task
        self.vectorizer = TfidfVectorizer(analyzer=_as_given, sublinear_tf=True, dtype=np.float32)
        with warnings.catch_warnings():  # that the last digits have not settled
            warnings.simplefilter("ignore")
            self.models = self.fit(rows)

    @abstractmethod
    def fit(self, rows: list[Any]) -> list[Any]: ...

    @abstractmethod
    def predict(self, rows: list[Any]) -> list[Prediction]: ...

    def size(self) -> dict[str, Any]:
        return {
            "parameters": sum(model.coef_.size + np.size(model.intercept_) for model in self.models),
            "megabytes": len(pickle.dumps((self.vectorizer, self.models))) / 2**20,
        }


class TextBaseline(Baseline):
    """Words and pairs of words. Two texts u and v are given as (u, v, |u - v|, u * v) and their cosine."""

    def features(self, rows: list[TextExample], learn: bool = False) -> Any:
        texts = [row.text for row in rows] + [row.pair or "" for row in rows if self.task.settings.pair]
        terms = [[*words, *map(" ".join, pairwise(words))] for words in map(_words, texts)]
        vectors = self.vectorizer.fit_transform(terms) if learn else self.vectorizer.transform(terms)
        if not self.task.settings.pair:
            return vectors
        u, v = vectors[: len(rows)], vectors[len(rows) :]
        both = u.multiply(v)
        return sparse.hstack([u, v, abs(u - v), both, both.sum(1)], "csr")


class ClassBaseline(TextBaseline):
    def fit(self, rows: list[TextExample]) -> list[Any]:
        labels = [[self.task.classes[i] for i in ids] for ids in self.task.label_ids(rows)]
        features = self.features(rows, learn=True)
        if not self.task.multi_label:
            return [_logistic(features, [names[0] for names in labels])]
        flags = {name: [name in names for names in labels] for name in self.task.classes}
        self.always = [name for name, has in flags.items() if all(has)]
        self.sometimes = [name for name, has in flags.items() if any(has) and not all(has)]
        return [_logistic(features, flags[name]) for name in self.sometimes]

    def predict(self, rows: list[TextExample]) -> list[Prediction]:
        features = self.features(rows)
        if not self.task.multi_label:
            names, chances = self.models[0].classes_.tolist(), self.models[0].predict_proba(features)
            return [{"label": names[row.argmax()], "score": float(row.max())} for row in chances]
        chosen = {name: model.predict(features) for name, model in zip(self.sometimes, self.models, strict=True)}
        return [{"label": self.always + [name for name in chosen if chosen[name][i]]} for i in range(len(rows))]


class NumberBaseline(TextBaseline):
    def fit(self, rows: list[TextExample]) -> list[Any]:
        return [Ridge().fit(self.features(rows, learn=True), [row.label for row in rows])]

    def predict(self, rows: list[TextExample]) -> list[Prediction]:
        return [{"label": value} for value in self.models[0].predict(self.features(rows)).tolist()]


class TagBaseline(Baseline):
    """Each word is classified by its spelling and the two words to either side."""

    def terms(self, rows: list[TaggedSentence]) -> Iterator[list[str]]:
        for row in rows:
            padded = ["", "", *map(str.lower, row.words), "", ""]
            for place, word in enumerate(row.words):
                near = padded[place : place + 5]
                views = [*near, near[1:3], near[2:4], near[2][:3], near[2][-3:], _shape(word)]
                yield [f"{number} {view}" for number, view in enumerate(views)]

    def fit(self, rows: list[TaggedSentence]) -> list[Any]:
        tags = [tag for row in rows for tag in row.tags or ()]
        classes = self.task.matcher.match(Counter(tags))
        known = np.array([classes[tag] is not None for tag in tags])
        features = self.vectorizer.fit_transform(self.terms(rows))[known]
        return [_logistic(features, [classes[tag] for tag in tags if classes[tag] is not None])]

    def predict(self, rows: list[TaggedSentence]) -> list[Prediction]:
        [model] = self.models
        names = model.classes_.tolist()
        grammar, chances = Grammar(names), model.predict_proba(self.vectorizer.transform(self.terms(rows)))
        sentences = np.split(np.log(chances + 1e-30), np.cumsum([len(row.words) for row in rows])[:-1])
        best = (grammar.best(words) if self.task.settings.well_formed else words.argmax(1) for words in sentences)
        return [{"tags": [names[i] for i in ids]} for ids in best]


class AnswerBaseline(Baseline):
    """Each word is scored as a start and as an end, by how much of the question is near it and by what it looks like.

    As in a neural model, place 0 stands for no answer and the passage's words follow.
    """

    def terms(self, row: Question, places: Iterable[int]) -> Iterator[list[str]]:
        found = list(WORD.finditer(row.context))
        words, asked = [match[0].lower() for match in found], _words(row.question)
        weights = {word: self.rarity.get(word, self.rarest) for word in asked}
        total = sum(weights.values()) or 1

        def overlap(some: list[str]) -> int:
            return round(8 * sum(weights.get(word, 0) for word in set(some)) / total)

        ends = list(accumulate(map(len, split_sentences(row.context))))
        sentence = [bisect_right(ends, match.start()) for match in found]
        overlaps = [overlap(_words(text)) for text in split_sentences(row.context)]
        # The commonest words of a question tell its kind: who, how many, 什么.
        kinds = [term for term in [*asked, *map(" ".join, pairwise(asked))] if term in self.kinds]
        padded = ["", *words, ""]
        for at in (place - 1 for place in places):
            if at < 0:
                yield ["none", f"none {max(overlaps)}"]
                continue
            shapes = [_shape(found[i][0]) if 0 <= i < len(found) else "" for i in (at - 1, at, at + 1)]
            own = overlaps[sentence[at]]
            sides = [overlap(words[max(at - reach, 0) : at]) for reach in (3, 10)]
            sides += [overlap(words[at + 1 : at + 1 + reach]) for reach in (3, 10)]
            asked_too = [word in weights for word in padded[at : at + 3]]
            views = [own, max(overlaps) - own, *sides, asked_too, asked_too[1], shapes, *padded[at : at + 3]]
            yield [f"{number} {view}" for number, view in enumerate(views)] + [
                f"{kind} | {view}" for kind in kinds for view in (shapes[1], words[at])
            ]

    def fit(self, rows: list[Question]) -> list[Any]:
        self.task = self.task.allowing([len(WORD.findall(text)) for text in located_answers(rows)])
        passages = TfidfVectorizer(analyzer=_words).fit({row.context for row in rows})
        self.rarity = dict(zip(passages.get_feature_names_out(), passages.idf_, strict=True))
        self.rarest = passages.idf_.max()
        usual = Counter(
            term
            for row in rows
            for words in [_words(row.question)]
            for term in {*words, *map(" ".join, pairwise(words))}
        )
        self.kinds = {term for term, _ in sorted(usual.items(), key=lambda item: (-item[1], item[0]))[:60]}
        terms: list[list[str]] = []
        targets, random = [], np.random.default_rng(0)
        for row in rows:
            offsets = _offsets(row)
            span = _span(row, offsets)
            places = sorted({0, *span, *(random.permutation(len(offsets))[:_WRONG_PLACES] + 1).tolist()})
            terms += self.terms(row, places)
            targets += [(place == span[0], place == span[1]) for place in places]
        features = self.vectorizer.set_params(min_df=2 if len(rows) > 50 else 1).fit_transform(terms)
        return [_logistic(features, side) for side in np.transpose(targets)]

    def predict(self, rows: list[Question]) -> list[Prediction]:
        predictions = []
        for row in rows:
            offsets = _offsets(row)
            features = self.vectorizer.transform(self.terms(row, range(len(offsets) + 1)))
            logits = np.stack([model.decision_function(features) for model in self.models], axis=1)
            predictions.append(self.task.decode(row, [WindowLogits(logits, 1, offsets)]))
        return predictions


def _offsets(row: Question) -> np.ndarray:
    return np.array([match.span() for match in WORD.finditer(row.context)], int).reshape(-1, 2)


def _span(row: Question, offsets: np.ndarray) -> tuple[int, int]:
    for answer in row.answers or ():
        if answer.start is not None:
            inside = np.flatnonzero((offsets[:, 1] > answer.start) & (offsets[:, 0] < answer.start + len(answer.text)))
            if len(inside):
                return int(inside[0]) + 1, int(inside[-1]) + 1
    return 0, 0


BASELINES: dict[type[Task[Any]], type[Baseline]] = {
    Classification: ClassBaseline,
    Regression: NumberBaseline,
    Tagging: TagBaseline,
    QuestionAnswering: AnswerBaseline,
}
