"""What the six families share: the config's common fields, initialisation, resizing and saving.

This folder is copied beside every checkpoint, for `trust_remote_code`. It may import only torch, transformers, what
those two install, and its own siblings, the last only as `from .sibling import name`.
"""

import sys
from pathlib import Path
from typing import Any, ClassVar

import torch
from huggingface_hub.dataclasses import strict
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers import initialization as init

from .shipping import add_preface

IGNORED = -100  # the label of a position that is not scored
FORMAT_VERSION = 3  # storage.py's, which these files cannot import
# The fields below that belong to a task head, and so are reset when a fine-tuned model is pre-trained further.
HEAD_FIELDS = (
    "classifier_dropout",
    "word_dropout",
    "tfidf_features",
    "tfidf_paired",
    "tfidf_unigrams",
    "tfidf_bigrams",
    "tfidf_text_size",
    "spelling_features",
    "crf",
    "adversarial_step",
    "span_features",
    "logit_scale",
    "task_encoder",
    "task_encoder_size",
)


@strict
class HfpConfig(PreTrainedConfig):
    format_version: int = FORMAT_VERSION
    vocab_size: int = 30000
    hidden_size: int = 100
    pad_token_id: int | None = 0
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    classifier_dropout: float | int = 0.1
    paper_heads: bool = False  # whether fine-tuning leaves the heads' switches below as they are, rather than choose
    tfidf_features: bool = False  # the sequence head has a linear path from TF-IDF; its sizes follow from the data
    tfidf_paired: bool = False
    tfidf_unigrams: int = 0
    tfidf_bigrams: int = 0
    tfidf_text_size: int = 0  # the width of its table of whole-text vectors, if it has one
    word_dropout: float | int = 0.0  # of tokens in training: by the token head, `tfidf_features` and `span_features`
    spelling_features: bool = False  # the token head labels words, and sees their case, shape and affixes
    crf: bool = False  # the token head's logits are a CRF's log marginals
    adversarial_step: float | int = 0.0  # how far training moves each of the token head's inputs to raise the loss
    span_features: bool = False  # the span head is told what overlaps with the question, and scores whole spans
    logit_scale: float | int = 1.0  # of the log marginals of `crf` and `span_features`, which calibration sets
    task_encoder: bool = False  # a BiLSTM under the token and span heads
    task_encoder_size: int = 128  # units in each of its directions

    def validate_shared_fields(self) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(f"it is in format {self.format_version}, which needs a newer hf-pretrain. Upgrade it.")
        self.require_positive("vocab_size", "hidden_size", "task_encoder_size", "logit_scale")
        self.require_fraction("classifier_dropout", "word_dropout")
        if not self.adversarial_step >= 0:
            raise ValueError(f"adversarial_step must be at least 0, not {self.adversarial_step}")

    def require_positive(self, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be above 0, not {value}")

    def require_at_most(self, limit: int, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) > limit:
                raise ValueError(f"{name} can be at most {limit}, not {value}")

    def require_fraction(self, *names: str) -> None:
        for name in names:
            if not 0 <= (value := getattr(self, name)) < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {value}")


class HfpPreTrainedModel(PreTrainedModel):
    base_model_prefix = "backbone"
    _input_embed_layer = "embeddings"
    _keys_to_ignore_on_load_unexpected: ClassVar = [r"^(lm_head|lm_transform|objective|pooler|next_sentence)\."]
    accepts_loss_kwargs = True  # every loss divides by Trainer's `num_items_in_batch`, so accumulation is exact
    supports_gradient_checkpointing = True  # asked of the outermost class; one with no Transformer blocks still refuses

    auto_classes: ClassVar[tuple[str, ...]] = ()  # the Auto classes that return this one
    pipeline_tag: ClassVar[str] = "feature-extraction"  # its task, as the Hub names it

    @classmethod
    def family(cls) -> dict[str, type["HfpPreTrainedModel"]]:
        """Return the classes in this family's file, by the name of the Auto class that returns each."""
        members = vars(sys.modules[cls.config_class.__module__]).values()
        return {
            auto_class: member
            for member in members
            if getattr(member, "config_class", None) is cls.config_class
            for auto_class in member.auto_classes
        }

    def _init_weights(self, module: nn.Module) -> None:
        # transformers calls this only for modules that hold tensors themselves, so each such module knows its own
        # start. Whole-tensor `init` calls skip what a checkpoint has already filled.
        if reset := getattr(module, "reset_parameters", None):
            reset()

    def resize_token_embeddings(
        self, new_num_tokens: int | None = None, pad_to_multiple_of: int | None = None, mean_resizing: bool = True
    ) -> nn.Embedding | None:
        """Resize all that has a row for each token. Returns the input table, which a model that spells lacks."""
        known, size = self.config.vocab_size, new_num_tokens or self.config.vocab_size
        size += -size % (pad_to_multiple_of or 1)
        table = getattr(self.base_model, "embeddings", None)
        if table is not None:
            table = super().resize_token_embeddings(size, mean_resizing=mean_resizing)
            if not mean_resizing and isinstance(table, Embedding):
                table.weight.data[known:] *= table.std  # the new rows were drawn with a deviation of 1
        elif hasattr(self, "lm_head"):
            self.set_output_embeddings(_resized_linear(self.lm_head, size, mean_resizing))
        self.config.vocab_size = size
        for module in self.modules():
            if size != known and hasattr(module, "resize_vocabulary"):
                module.resize_vocabulary(size)
        return table

    def save_pretrained(self, save_directory: str | Path, is_main_process: bool = True, **kwargs: object) -> None:
        """Save with the code, and with a map to every head, so that each Auto class works without the package."""
        file = self.config_class.__module__.rpartition(".")[2]
        classes = {"AutoConfig": self.config_class, **self.family()}
        self.config.auto_map = {auto_class: f"{file}.{member.__name__}" for auto_class, member in classes.items()}
        self.config.register_for_auto_class()  # saving a registered config copies its file and what that imports
        super().save_pretrained(save_directory, is_main_process, **kwargs)
        if is_main_process and (copy := Path(save_directory, f"{file}.py")).exists():
            add_preface(copy)


class Backbone(HfpPreTrainedModel):
    """A family's base model."""

    auto_classes: ClassVar[tuple[str, ...]] = ("AutoModel",)
    pair_encoding: ClassVar[Any]  # one of head_readers.py, by which the task heads read it

    def word_vectors(self, input_ids: Tensor, char_ids: Tensor | None = None) -> Tensor:
        """Return the context-free vector of each token: [...] -> [..., width]."""
        return self.embeddings(input_ids)

    def wants(self, output: str, asked: bool | None) -> bool:
        """Whether to return `hidden_states` or `attentions`: as the call asked, or else as the config says."""
        return bool(getattr(self.config, f"output_{output}") if asked is None else asked)


class Embedding(nn.Embedding):
    """A table that starts normal with the given deviation."""

    def __init__(self, rows: int, width: int, std: float) -> None:
        self.std = std
        super().__init__(rows, width)

    def reset_parameters(self) -> None:
        init.normal_(self.weight, std=self.std)


class Linear(nn.Linear):
    """A linear layer that starts normal with the given deviation, and with a bias of zero."""

    def __init__(self, in_features: int, out_features: int, std: float, bias: bool = True) -> None:
        self.std = std
        super().__init__(in_features, out_features, bias)

    def reset_parameters(self) -> None:
        init.normal_(self.weight, std=self.std)
        if self.bias is not None:
            init.zeros_(self.bias)


@torch.no_grad()
def _resized_linear(layer: Linear, outputs: int, mean_resizing: bool) -> Linear:
    """Copy a layer with another number of outputs. New ones start as the mean of the others, or else at random."""
    new = Linear(layer.in_features, outputs, layer.std, layer.bias is not None).to(layer.weight)
    for old_values, new_values in zip(layer.parameters(), new.parameters(), strict=True):
        if mean_resizing:
            new_values[:] = old_values.mean(0)
        new_values[: len(old_values)] = old_values[:outputs]
    return new


def real_tokens(input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
    """[batch, tokens], true where there is no padding."""
    return torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()


def first_token(mask: Tensor) -> Tensor:
    """[batch, tokens], true at the first place in each row where `mask` is."""
    return mask & (mask.long().cumsum(1) == 1)


def can_read_without_sync(values: Tensor) -> bool:
    """Tell whether Python can read the values without waiting for a device, or fixing them in a traced graph."""
    return values.is_cpu and not torch.compiler.is_compiling()


def average(total: Tensor, count: Tensor | int, num_items_in_batch: Tensor | None) -> Tensor:
    """Divide a summed loss by the labels of the whole accumulated batch; 0, not NaN, when there are none."""
    count = count if num_items_in_batch is None else num_items_in_batch
    return total / (count.to(total.device).clamp(min=1) if isinstance(count, Tensor) else max(count, 1))


def resized(tensor: Tensor, rows: int, fill: float = 0) -> Tensor:
    """Cut or extend a tensor to `rows` rows."""
    extra = tensor.new_full((max(rows - len(tensor), 0), *tensor.shape[1:]), fill)
    return torch.cat([tensor.detach()[:rows], extra])
