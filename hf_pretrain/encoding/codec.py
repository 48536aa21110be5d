"""What every codec shares. It is a feeder of runtime/, made from transformers' objects, that also encodes labels."""

from abc import abstractmethod
from typing import ClassVar

from tokenizers import models
from transformers import PreTrainedConfig, PreTrainedTokenizerFast

from hf_pretrain.messages import UserError
from hf_pretrain.runtime.feeder import Feeder
from hf_pretrain.runtime.inputs import Counts, Features
from hf_pretrain.runtime.rows import Row
from hf_pretrain.runtime.tokenizing import TokenizerFacts, Tokenizing
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Task
from hf_pretrain.text.chunks import keeps_chinese_words, split_words
from hf_pretrain.text.tokenizer import our_fields
from hf_pretrain.training.checkpoint import feasible_length, require_feasible_length, require_rows_for

_INPUTS = ("input_ids", "token_type_ids", "char_ids", "spelling_ids")


class Codec(Feeder[Row]):
    """`config` is the model's own."""

    auto_class: ClassVar[str]
    settings: TaskSettings
    split_special_tokens = True  # a [SEP] in the data is text

    def __init__(self, settings: TaskSettings, tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig) -> None:
        self.settings, self.tokenizer, self.config = settings, tokenizer, config
        if tokenizer.pad_token is None:  # the stock GPTs have none
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = tokenizer.pad_token_id
        require_rows_for(tokenizer, getattr(config, "vocab_size", None))
        limit = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", None) or 10**9)
        max_length = settings.max_length or min(limit, self.usual_length)
        is_rotary = getattr(config, "positions", None) == "rotary"
        if max_length > limit and not is_rotary:
            raise UserError(f"This model reads at most {limit} tokens. Lower data.max_length.")
        if settings.max_length:
            require_feasible_length(settings.max_length, config)
        self.most_tokens = max(
            max_length, feasible_length(config) if is_rotary else min(limit, feasible_length(config))
        )
        super().__init__(settings, tokenizing_of(tokenizer, config.pad_token_id, self.split_special_tokens), max_length)

    @property
    def usual_length(self) -> int:
        return 512

    @abstractmethod
    def examples(self, task: Task[Row], rows: list[Row]) -> tuple[list[Features], Counts]:
        """Encode rows to train on, with their labels as the task's classes have them."""


def tokenizing_of(tokenizer: PreTrainedTokenizerFast, pad_id: int, split_special_tokens: bool) -> Tokenizing:
    """Take from a tokenizer of transformers all that decides a model's inputs."""
    backend, fields, names = tokenizer.backend_tokenizer, our_fields(tokenizer), tokenizer.model_input_names
    reads_any_word = "char_ids" in names or tokenizer.unk_token_id in (None, tokenizer.eos_token_id)
    splits_at_spaces = (
        isinstance(backend.model, models.WordPiece | models.WordLevel)
        and split_words(backend, "a b") == ["a", "b"]
        and tokenizer.truncation_side == "right"
        and tokenizer.num_special_tokens_to_add() > 0
        and " " not in "".join(backend.get_vocab())
    )
    facts = TokenizerFacts(
        inputs=[name for name in _INPUTS if name in names],
        pad_id=pad_id,
        unknown_id=-1 if reads_any_word else tokenizer.unk_token_id,
        split_special_tokens=split_special_tokens,
        truncation_side=tokenizer.truncation_side,
        splits_at_spaces=splits_at_spaces,
        segmenter=fields.get("segmenter"),
        expects_spaces="whole_words" in fields and keeps_chinese_words(backend),
        characters=tokenizer.characters if "char_ids" in names else None,
        letter_pattern=tokenizer.init_kwargs.get("letter_pattern"),
    )
    return Tokenizing(backend.to_str(), facts)
