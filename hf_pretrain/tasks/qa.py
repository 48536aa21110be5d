"""Answering a question with a span of its passage. A long passage is covered by overlapping windows."""

import dataclasses
from collections.abc import Hashable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from scipy.special import log_softmax
from transformers import PreTrainedModel

from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError, log
from hf_pretrain.tasks.readers import Question, read_questions
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.task import Features, Prediction, Task

_QUESTION_TOKENS = 64
_ANSWER_TOKENS = 31
_NO_ANSWER = {"answer": "", "start": 0, "end": 0}


class Window(NamedTuple):
    row: int
    features: Features
    first: int  # the position of the passage's first token
    offsets: np.ndarray  # [passage tokens, 2]: where each starts and ends in the passage as given


class QuestionAnswering(Task[Question]):
    auto_class = "AutoModelForQuestionAnswering"
    usual_length: ClassVar[int] = 384

    def read(self, source: Source, labelled: bool) -> Iterator[Question]:
        return read_questions(source, self.settings.reading, labelled=labelled)

    def label(self, row: Question) -> Any:
        return None if row.answers is None else [answer.text for answer in row.answers]

    def text(self, row: Question) -> Hashable:
        return row.question, row.context

    def group(self, row: Question) -> Hashable:
        return row.context

    def guess(self, prediction: Prediction) -> Any:
        return prediction["answer"]

    def any_guess(self, label: Any) -> Any:
        return ""

    def learn(self, rows: list[Question]) -> list[Question]:
        self.set_classes(["start", "end"])
        self.config.problem_type = None
        texts = [answer.text for row in rows for answer in row.answers or () if answer.start is not None]
        if not texts:
            raise UserError("No training answer is in its passage. Check the file, or data.label_column.")
        lengths = [*map(len, self.tokenizer([*map(self.segment, texts)], add_special_tokens=False)["input_ids"])]
        no_answer = (
            any(row.answers == [] for row in rows) if self.settings.no_answer is None else self.settings.no_answer
        )
        longest = self.settings.max_answer_length or max(_ANSWER_TOKENS, int(np.quantile(lengths, 0.99)))
        self.settings = dataclasses.replace(self.settings, no_answer=no_answer, max_answer_length=longest)
        return [row for row in rows if not row.answers or any(answer.start is not None for answer in row.answers)]

    def prepare(self, model: PreTrainedModel) -> None:
        """A span head means the same whatever it was trained on, so it is kept."""

    def encode(self, rows: list[Question]) -> list[Features]:
        """A window that lacks the whole answer points at its first token, as a question with no answer does."""
        features, found = [], set()
        for window in self.windows(rows):
            start = end = 0
            answer = next((answer for answer in rows[window.row].answers or () if answer.start is not None), None)
            if answer is not None and answer.start is not None:
                begins = answer.start + len(answer.text) - len(answer.text.lstrip())
                ends = answer.start + len(answer.text.rstrip())
                inside = np.flatnonzero((window.offsets[:, 1] > begins) & (window.offsets[:, 0] < ends))
                if len(inside) and self._is_whole(rows[window.row].context, begins, ends, window.offsets):
                    start, end = window.first + inside[0], window.first + inside[-1]
                    found.add(window.row)
            features.append(window.features | {"start_positions": start, "end_positions": end})
        if lost := [row for i, row in enumerate(rows) if row.answers and i not in found]:
            log.warning(
                f"{len(lost):,} training answers fit in no window (the first is {lost[0].where}). "
                "Raise data.stride or data.max_length."
            )
        return features

    def _is_whole(self, context: str, begins: int, ends: int, offsets: np.ndarray) -> bool:
        """Whether what the window misses of the answer, if anything, has no tokens: a zero-width space, say."""
        missed = context[begins : offsets[0, 0]] + context[offsets[-1, 1] : ends]
        return not missed or not self.tokenizer.tokenize(missed)

    def windows(self, rows: list[Question]) -> Iterator[Window]:
        question_room = min(_QUESTION_TOKENS, self.max_length // 3)
        passage_room = self.max_length - question_room - self.tokenizer.num_special_tokens_to_add(pair=True)
        for at in range(0, len(rows), 256):
            chunk = rows[at : at + 256]
            passages = [self.segment(row.context) for row in chunk]
            encoded = self.tokenize(
                self._fitted([self.segment(row.question.strip()) for row in chunk], question_room),
                passages,
                truncation="only_second",
                stride=min(self.settings.stride, passage_room // 2),
                return_overflowing_tokens=True,
            )
            owners = encoded["overflow_to_sample_mapping"]
            for row, features, encoding in zip(owners, self.features(encoded), encoded.encodings, strict=True):
                positions = [position for position, part in enumerate(encoding.sequence_ids) if part == 1]
                offsets = np.array(encoding.offsets, int).reshape(-1, 2)[positions]
                if len(passages[row]) != len(chunk[row].context) and positions:
                    offsets = _before_segmenting(offsets, passages[row], chunk[row].context)
                yield Window(at + row, features, positions[0] if positions else 0, offsets)

    def _fitted(self, questions: list[str], room: int) -> list[str]:
        """The tokenizer panics if a question leaves less room than the stride, so long ones are cut beforehand."""
        shortened = self.shortened(questions, room)
        self.truncated += sum(new != old for new, old in zip(shortened, questions, strict=True))
        return shortened

    def report_truncation(self, what: str) -> int:
        if self.truncated:
            log.warning(f"{self.truncated:,} {what} have a question that was cut, to leave room for the passage.")
        return self.truncated

    def predict(self, model: PreTrainedModel, rows: list[Question]) -> list[Prediction]:
        windows = list(self.windows(rows))
        features = [window.features for window in windows]
        logits = self.run(model, features, lambda output, _: torch.stack([output.start_logits, output.end_logits], -1))
        return self.decode(rows, windows, logits)

    def decode(self, rows: list[Question], windows: list[Window], logits: list[np.ndarray]) -> list[Prediction]:
        """The best span of any window, by its `logits` [tokens, 2]; or none, if every window prefers no answer."""
        longest = self.settings.max_answer_length or _ANSWER_TOKENS
        spans: list[tuple[float, Prediction]] = [(-np.inf, {**_NO_ANSWER, "score": 0.0})] * len(rows)
        refusals = [(np.inf, 0.0)] * len(rows)
        for window, values in zip(windows, logits, strict=True):
            values = values[: len(window.features["input_ids"])]
            chances = np.exp(log_softmax(values, axis=0))
            refusals[window.row] = min(refusals[window.row], (values[0].sum(), float(chances[0].prod())))
            if not len(window.offsets):
                continue
            starts, ends = values[window.first : window.first + len(window.offsets)].T
            reachable = np.lib.stride_tricks.sliding_window_view(np.append(ends, [-np.inf] * (longest - 1)), longest)
            sums = starts[:, None] + reachable  # [first token, further tokens]
            first, further = divmod(int(sums.argmax()), longest)
            if sums.max() > spans[window.row][0]:
                context = rows[window.row].context
                start, end = int(window.offsets[first, 0]), int(window.offsets[first + further, 1])
                start += len(context[start:end]) - len(context[start:end].lstrip())  # a token may include its space
                score = float(chances[window.first + first, 0] * chances[window.first + first + further, 1])
                spans[window.row] = (
                    sums.max(),
                    {"answer": context[start:end], "start": start, "end": end, "score": score},
                )
        return [
            {**_NO_ANSWER, "score": chance} if self.settings.no_answer and refusal > best else dict(span)
            for (best, span), (refusal, chance) in zip(spans, refusals, strict=True)
        ]

    def scoring(self, guesses: list[Any], labels: list[Any]) -> Scoring:
        from hf_pretrain.tasks.metrics import AnswerScorer

        note = "The baseline never answers. Chinese is scored by character."
        return Scoring(AnswerScorer(), guesses, labels, [""] * len(labels), ("f1", "exact_match"), note)

    def report(self, scoring: Scoring) -> dict[str, Any]:
        if [] in scoring.labels and not self.settings.no_answer:
            log.warning("Some questions have no answer, but the model always gives one. See data.no_answer.")
        return scoring.report()


def _before_segmenting(offsets: np.ndarray, segmented: str, original: str) -> np.ndarray:
    """A segmenter only adds spaces, so the n-th character that is not one is the same in both texts."""
    after, before = (np.flatnonzero([character != " " for character in text]) for text in (segmented, original))
    first, last = np.searchsorted(after, offsets[:, 0]), np.searchsorted(after, offsets[:, 1]) - 1
    return np.stack([before[np.minimum(first, len(before) - 1)], before[last] + 1], axis=1)
