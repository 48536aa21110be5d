"""The `data` section of a pre-training recipe."""

from dataclasses import dataclass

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

    def open(self, source: Source, corpus_class: type[Corpus] = Corpus) -> Corpus:
        return corpus_class(source, text_column=self.text_column, encoding=self.encoding)
