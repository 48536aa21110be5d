"""The `data` settings that decide a model's answers. An export keeps each of them."""

from dataclasses import dataclass
from typing import Literal

from .messages import UserError
from .units import is_unit

GlueName = Literal["cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte", "wnli"]


@dataclass(frozen=True)
class AnswerSettings:
    task: Literal["classification", "regression", "nli", "tagging", "qa"] | None = None
    glue: GlueName | Literal["all"] | None = None
    max_length: int | None = None  # tokens; None for the model's limit or the codec's `usual_length`, if less
    windows: bool | None = None  # whether a longer text is classified on all of it; None for as the checkpoint has it
    stride: int = 128  # tokens that neighbouring windows share; at most half a window
    max_answer_length: int | None = None  # tokens; None for 31, or more if the training answers need it
    no_answer: bool | None = None  # whether "no answer" is an answer; None for as the training data has it
    well_formed: bool | None = None  # whether tags must obey their scheme; None for as the training data does
    chinese: Literal["characters", "words"] | None = None  # what gets a tag; None for as in the training data
    units: list[str] | None = None  # the marks and scripts that are tagged apart; None for as the training spans need
    pair: bool | None = None  # whether there are two texts; None to tell from the columns
    trained_columns: dict[str, str] | None = None  # {"text": its column}, and so on; a run records them

    def __post_init__(self) -> None:
        self.require_at_least(max_length=8, stride=0, max_answer_length=1)
        if odd := [name for name in self.units or () if not isinstance(name, str) or not is_unit(name)]:
            raise UserError(f"data.units takes marks and Unicode scripts, as in [Hangul, '-'], not {odd[0]}.")

    def require_at_least(self, **limits: int) -> None:
        for name, limit in limits.items():
            if (value := getattr(self, name)) is not None and value < limit:
                raise UserError(f"data.{name} must be at least {limit}, not {value}.")
