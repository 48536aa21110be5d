"""Each word is scored as a start and as an end, by how much of the question is near it and by what it looks like.

As in a network, position 0 stands for no answer and the passage's words follow.
"""

from bisect import bisect_right
from itertools import accumulate
from typing import Self

import numpy as np

from hf_pretrain.baselines.baseline import Baseline
from hf_pretrain.baselines.linear import fit_logistic
from hf_pretrain.baselines.terms import Words, bigrams, count, count_words, storable, word_shape
from hf_pretrain.baselines.tfidf import Tfidf
from hf_pretrain.data.readers.examples import Question
from hf_pretrain.tasks.qa import QuestionAnswering, WindowLogits, located_answers
from hf_pretrain.text.sentences import split_sentences

_NEGATIVES = 40  # positions of a passage that a training answer is contrasted with
_QUESTION_TERMS = 60  # the commonest, which tell a question's kind: who, how many, 什么
_OVERLAP_LEVELS = 8
_WINDOWS = (3, 10)  # words to one side


class QuestionAnsweringBaseline(Baseline[Question]):
    task: QuestionAnswering

    @classmethod
    def fit(cls, task: QuestionAnswering, rows: list[Question]) -> Self:
        words = Words()
        task = task.with_max_answer_length([len(words.split(text)) for text in located_answers(rows)])
        passages = list(dict.fromkeys(row.context for row in rows))
        questions = count(_question_terms(words.split(row.question)) for row in rows)
        of_questions = storable(questions, [row.question for row in rows], lambda term: " " in term)
        vocabularies = {
            "whole words": Tfidf.fit(count_words(passages))[0],
            "questions": Tfidf.fit(questions, of_questions, max_terms=_QUESTION_TERMS)[0],
        }
        terms, targets, contexts = [], [], []
        random = np.random.default_rng(0)
        for row in rows:
            passage = _Passage(row, vocabularies)
            start, end = _answer_positions(row, passage.offsets)
            negatives = random.permutation(len(passage.words))[:_NEGATIVES] + 1
            for position in sorted({0, start, end, *negatives.tolist()}):
                terms.append(passage.terms(position))
                targets.append((position == start, position == end))
                contexts.append(row.context)
        counts = count(terms)
        allowed = storable(counts, contexts, lambda term: term.startswith("word") or " | " in term)
        tfidf, features = Tfidf.fit(counts, allowed)
        linear = fit_logistic(features, np.array(targets))
        return cls(task, vocabularies | {"positions": tfidf}, linear)

    def logits(self, rows: list[Question]) -> list[list[WindowLogits]]:
        windows = []
        for row in rows:
            passage = _Passage(row, self.vocabularies)
            positions = map(passage.terms, range(len(passage.words) + 1))
            logits = self.linear(self.vocabularies["positions"].transform(positions))
            windows.append([WindowLogits(logits, 1, passage.offsets)])
        return windows


class _Passage:
    """The words of a passage, with how much of the question lies near each."""

    def __init__(self, row: Question, vocabularies: dict[str, Tfidf]) -> None:
        words = Words(whole="whole words" in vocabularies)
        of_passages, question = vocabularies["whole words" if words.whole else "passages"], words.split(row.question)
        matches = list(words.pattern(row.context).finditer(row.context))
        self.offsets = np.array([match.span() for match in matches], int).reshape(-1, 2)
        self.words = [words.lower(match[0]) for match in matches]
        self._padded_words = ["", *self.words, ""]
        self._padded_shapes = ["", *(word_shape(match[0]) for match in matches), ""]

        self._question_kinds = [term for term in _question_terms(question) if term in vocabularies["questions"].ids]
        idf, ids = of_passages.idf, of_passages.ids
        # An unknown word counts as the rarest, which is the last.
        self._question_idf = {word: float(idf[ids.get(word, -1)]) for word in question}
        self._total_idf = sum(self._question_idf.values()) or 1

        sentences = split_sentences(row.context)
        ends = list(accumulate(map(len, sentences)))
        overlaps = [self._overlap(words.split(sentence)) for sentence in sentences]
        self._sentence_overlaps = [overlaps[bisect_right(ends, match.start())] for match in matches]
        self._best_overlap = max(overlaps, default=0)

    def _overlap(self, words: list[str]) -> int:
        """Return how much of the question's IDF these words hold, in whole levels."""
        shared = sum(self._question_idf.get(word, 0) for word in dict.fromkeys(words))
        return round(_OVERLAP_LEVELS * shared / self._total_idf)

    def terms(self, position: int) -> list[str]:
        if position == 0:
            return ["none", f"none {self._best_overlap}"]
        i = position - 1
        left, word, right = self._padded_words[i : i + 3]
        shapes = self._padded_shapes[i : i + 3]
        asked = [each in self._question_idf for each in (left, word, right)]
        terms = [
            f"sentence {self._sentence_overlaps[i]}",
            f"behind {self._best_overlap - self._sentence_overlaps[i]}",
            f"asked {asked[1]}",
            f"asked nearby {asked}",
            f"shapes {' '.join(shapes)}",
            f"word-1 {left}",
            f"word {word}",
            f"word+1 {right}",
        ]
        for size in _WINDOWS:
            terms.append(f"overlap-{size} {self._overlap(self.words[max(i - size, 0) : i])}")
            terms.append(f"overlap+{size} {self._overlap(self.words[i + 1 : i + 1 + size])}")
        for kind in self._question_kinds:
            terms.append(f"{kind} | {shapes[1]}")
            terms.append(f"{kind} | {word}")
        return terms


def _question_terms(words: list[str]) -> list[str]:
    return [*words, *bigrams(words)]


def _answer_positions(row: Question, offsets: np.ndarray) -> tuple[int, int]:
    """Return the positions of the first and last word of the row's first located answer, or zeros without one."""
    for answer in row.answers or ():
        if answer.start is None:
            continue
        end = answer.start + len(answer.text)
        inside = np.flatnonzero((offsets[:, 1] > answer.start) & (offsets[:, 0] < end))
        if len(inside):
            return int(inside[0]) + 1, int(inside[-1]) + 1
    return 0, 0
