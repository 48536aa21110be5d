"""A question is paired with its passage. A long passage is covered by overlapping windows."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.data import chinese
from hf_pretrain.data.readers import Question
from hf_pretrain.encoding.codec import Features, TaskCodec
from hf_pretrain.messages import UserError, log
from hf_pretrain.models.layer_span_scorer import QUESTION_TOKENS
from hf_pretrain.tasks.qa import QuestionAnswering, WindowLogits, located_answers
from hf_pretrain.text.tokenizer import our_fields

_ENCODED_TOGETHER = 256  # rows
_LONGEST_PASSAGE = 1_000_000  # characters: a long novel


class Window(NamedTuple):
    row: int
    features: Features
    first: int  # the position of the passage's first token
    offsets: np.ndarray  # [passage tokens, 2]: where each starts and ends in the passage as given


class QuestionAnsweringCodec(TaskCodec[Question]):
    task: QuestionAnswering
    auto_class = "AutoModelForQuestionAnswering"

    @property
    def usual_length(self) -> int:
        return 384

    @classmethod
    def for_training(
        cls, task: Any, tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig, rows: list[Question]
    ) -> Self:
        segment = chinese.segmenter(our_fields(tokenizer).get("segmenter"))
        answers = [segment(text) for text in located_answers(rows)]
        lengths = [len(tokenizer.tokenize(text)) for text in answers]
        return super().for_training(task.allowing(lengths), tokenizer, config, rows)

    @classmethod
    def fits_head_of(cls, task: Any, config: PreTrainedConfig) -> bool:
        return True  # a span head means the same whatever it was trained on

    def prepare(self, model: PreTrainedModel, rows: list[Question]) -> list[Features]:
        if (scorer := getattr(model, "span_scorer", None)) is not None:
            questions = map(self.segment, {row.question for row in rows})
            passages = map(self.segment, {row.context for row in rows})
            scorer.lexicon.fill(self.tokenizer, questions, passages)
        return self.encode(rows)

    def encode(self, rows: list[Question]) -> list[Features]:
        """A window that lacks the whole answer points at its first token, as a question with no answer does."""
        features, found = [], set()
        for window in self.windows(rows):
            span = self._answer_positions(rows[window.row], window)
            if span is not None:
                found.add(window.row)
            start, end = span or (0, 0)
            features.append(window.features | {"start_positions": start, "end_positions": end})
        if lost := [row for i, row in enumerate(rows) if row.answers and i not in found]:
            log.warning(
                f"{len(lost):,} training answers fit in no window (the first is {lost[0].where}). "
                "Raise data.stride or data.max_length."
            )
        return features

    def _answer_positions(self, row: Question, window: Window) -> tuple[int, int] | None:
        answer = next((answer for answer in row.answers or () if answer.start is not None), None)
        if answer is None or answer.start is None:
            return None
        begins = answer.start + len(answer.text) - len(answer.text.lstrip())
        ends = answer.start + len(answer.text.rstrip())
        inside = np.flatnonzero((window.offsets[:, 1] > begins) & (window.offsets[:, 0] < ends))
        if not len(inside):
            return None
        # What the window misses of the answer may have no tokens: a zero-width space, say.
        missed = row.context[begins : window.offsets[0, 0]] + row.context[window.offsets[-1, 1] : ends]
        if missed and self.tokenizer.tokenize(missed):
            return None
        return window.first + inside[0], window.first + inside[-1]

    def windows(self, rows: list[Question]) -> Iterator[Window]:
        question_room = min(QUESTION_TOKENS, self.max_length // 3)
        passage_room = self.max_length - question_room - self.tokenizer.num_special_tokens_to_add(pair=True)
        for start in range(0, len(rows), _ENCODED_TOGETHER):
            chunk = rows[start : start + _ENCODED_TOGETHER]
            if long := next((row for row in chunk if len(row.context) > _LONGEST_PASSAGE), None):
                raise UserError(f"{long.where}: a passage may have {_LONGEST_PASSAGE:,} characters. Cut it in parts.")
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
                yield Window(start + row, features, positions[0] if positions else 0, offsets)

    def _fitted(self, questions: list[str], room: int) -> list[str]:
        """The tokenizer panics if a question leaves less room than the stride, so long ones are cut beforehand."""
        shortened = self.shortened(questions, room)
        self.truncated += sum(new != old for new, old in zip(shortened, questions, strict=True))
        return shortened

    @property
    def truncation(self) -> str:
        return "have a question that was cut, to leave room for the passage"

    def logits(self, model: PreTrainedModel, rows: list[Question]) -> list[list[WindowLogits]]:
        windows = list(self.windows(rows))
        features = [window.features for window in windows]
        logits = self.run(model, features, lambda output, _: torch.stack([output.start_logits, output.end_logits], -1))
        return self.by_row(rows, windows, logits)

    def by_row(self, rows: list[Question], windows: list[Window], logits: list[np.ndarray]) -> list[list[WindowLogits]]:
        """`logits` are [tokens and padding, 2] for each window."""
        by_row: list[list[WindowLogits]] = [[] for _ in rows]
        for window, values in zip(windows, logits, strict=True):
            length = len(window.features["input_ids"])
            by_row[window.row].append(WindowLogits(values[:length], window.first, window.offsets))
        return by_row


def _before_segmenting(offsets: np.ndarray, segmented: str, original: str) -> np.ndarray:
    """A segmenter only adds spaces, so the n-th character that is not one is the same in both texts."""
    after = np.flatnonzero([character != " " for character in segmented])
    before = np.flatnonzero([character != " " for character in original])
    first = np.minimum(np.searchsorted(after, offsets[:, 0]), len(before) - 1)
    last = np.searchsorted(after, offsets[:, 1]) - 1
    return np.stack([before[first], before[last] + 1], axis=1)
