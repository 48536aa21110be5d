"""The `data` section of a pre-training recipe."""

from dataclasses import dataclass, replace
from typing import Self

from transformers import PreTrainedConfig

from hf_pretrain.data.sources import Source
from hf_pretrain.messages import UserError
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.training.checkpoint import require_feasible_length


@dataclass(frozen=True)
class CorpusSettings:
    max_length: int = 128
    text_column: str | None = None
    encoding: str | None = None
    counts_megabytes: float = 1024  # the memory in which GloVe counts; what does not fit goes through the disk

    def __post_init__(self) -> None:
        if self.max_length < 8:
            raise UserError(f"data.max_length must be at least 8, not {self.max_length}.")
        if not self.counts_megabytes > 0:
            raise UserError(f"data.counts_megabytes must be above 0, not {self.counts_megabytes}.")

    def check_fits(self, config: PreTrainedConfig) -> None:
        require_feasible_length(self.max_length, config)
        if getattr(config, "positions", None) == "learned" and self.max_length > config.max_position_embeddings:
            limit = config.max_position_embeddings
            raise UserError(f"data.max_length cannot exceed model.max_position_embeddings, which is {limit}.")

    def within(self, limit: int | None, insists: bool) -> Self:
        """Shorten the inputs to a stock model's `limit`, or refuse if the user `insists` on their length."""
        if limit is None or self.max_length <= limit:
            return self
        if insists:
            raise UserError(f"This model reads at most {limit:,} tokens. Lower data.max_length.")
        return replace(self, max_length=limit)

    def open(self, source: Source, corpus_class: type[Corpus] = Corpus) -> Corpus:
        return corpus_class(source, text_column=self.text_column, encoding=self.encoding)
