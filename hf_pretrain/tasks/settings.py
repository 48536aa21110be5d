"""The `data` section of a fine-tuning recipe. A fine-tuned checkpoint remembers it, for `evaluate` and `predict`."""

from dataclasses import dataclass, fields
from typing import Any

from hf_pretrain.data.readers.examples import ReadOptions
from hf_pretrain.messages import UserError
from hf_pretrain.runtime.settings import AnswerSettings

LabelMap = dict[Any, Any]  # YAML reads a label as text, a number or a truth value

# What belongs to the model rather than to the files that it was trained on.
REMEMBERED = (
    "task glue max_length windows stride max_answer_length no_answer well_formed chinese units pair label_separator "
    "label_map trained_columns"
).split()
TRAINING_ONLY = ("max_train_rows", "valid_share", "folds")


@dataclass(frozen=True)
class TaskSettings(AnswerSettings):
    max_train_rows: int | None = None
    max_valid_rows: int | None = None
    valid_share: float = 0.1  # split off when no validation data is given
    folds: int | None = None  # to cross-validate in instead; 0 for never, and None for where that share is too few rows
    text_column: str | None = None
    pair_column: str | None = None
    label_column: str | None = None
    label_separator: str | None = None
    label_map: LabelMap | None = None  # {label in the file: the model's label}
    encoding: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_at_least(max_train_rows=1, max_valid_rows=1)
        if self.label_map and any(not isinstance(name, str | int) for name in self.label_map.values()):
            raise UserError("Write data.label_map with a space after each colon: '{0: negative, 1: positive}'.")
        if self.folds is not None and (self.folds < 0 or self.folds == 1):
            raise UserError(f"data.folds must be 2 or more, or 0 to hold rows out instead, not {self.folds}.")
        if not 0 <= self.valid_share < 1:
            raise UserError(f"data.valid_share must be at least 0 and below 1, not {self.valid_share}.")

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(**{field.name: getattr(self, field.name) for field in fields(ReadOptions)})
