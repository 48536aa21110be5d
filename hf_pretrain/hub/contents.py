"""Which head and which weights a checkpoint really holds, and whether a converted copy still computes the same."""

import json
import re
from collections.abc import Mapping
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor
from transformers import BatchEncoding, PreTrainedConfig, PreTrainedTokenizerFast

from hf_pretrain.messages import UserError
from hf_pretrain.training.checkpoint import Checkpoint, load_with_gaps
from hf_pretrain.training.model_kinds import kind_of

SEQUENCE_HEAD = "AutoModelForSequenceClassification"
SPAN_HEAD = "AutoModelForQuestionAnswering"
_TASK_HEADS = (SEQUENCE_HEAD, "AutoModelForTokenClassification", SPAN_HEAD)
_NEXT_SENTENCE_HEAD = re.compile("pooler|next_sentence|seq_relationship")  # by our names and the stock ones
OUTPUTS = ("last_hidden_state", "logits", "start_logits", "end_logits")
_TOLERANCE = 1e-3  # of the largest output: far above rounding, and far below what a misplaced weight does


def saved_as(config: PreTrainedConfig) -> str:
    """Return the Auto class for the model that was saved."""
    return kind_of(config.architectures[0]).auto_class if config.architectures else "AutoModelForPreTraining"


def task_head(config: PreTrainedConfig) -> str | None:
    return saved_as(config) if saved_as(config) in _TASK_HEADS else None


def read_transformer(checkpoint: Checkpoint, config: PreTrainedConfig) -> tuple[str, dict[str, Tensor]]:
    """Return the Auto class of the largest head that a BERT or GPT can fill, and its weights, with none made up.

    The class in the config is not enough: the published BERTs say `ForMaskedLM` and hold the next-sentence head too.
    """
    head = task_head(config) or "AutoModelForPreTraining"
    model, lacking = load_with_gaps(head, checkpoint, config)
    weights = {name: values for name, values in model.state_dict().items() if name not in lacking}
    if not task_head(config):
        # A GPT's output layer may be only its tied table, which the base model has too. Then the class decides.
        is_base_gpt = "gpt" in config.model_type and saved_as(config) == "AutoModel"
        if is_base_gpt or not all(map(_NEXT_SENTENCE_HEAD.search, lacking)):
            head = "AutoModel"
        elif lacking:
            head = "AutoModelForMaskedLM"
        lacking = [name for name in lacking if name.startswith(model.base_model_prefix) and "pooler" not in name]
    if lacking:
        raise UserError(f"{checkpoint} has no weights that fit {lacking[0]}. Check that its config.json is its own.")
    return head, weights


def without_special_tokens(state: dict[str, Any]) -> dict[str, Any]:
    """Return a tokenizer.json that takes a [SEP] in a text for text. It finds only the tokens that it lists."""
    pieces = Tokenizer.from_str(json.dumps(state)).model
    kept = [
        each for each in state["added_tokens"] if not each["special"] or pieces.token_to_id(each["content"]) is None
    ]
    return state | {"added_tokens": kept}


def probe(tokenizer: PreTrainedTokenizerFast, rows: int = 2, length: int = 12) -> BatchEncoding:
    """Return a padded batch of text pairs, at most `length` tokens long."""
    words = "the river ran past an old mill and on to the sea".split()
    firsts = [" ".join(words[row : 2 * row + 1]) for row in range(rows)]  # each row has a length of its own
    seconds = [" ".join(words[row : 4 * row + 1]) for row in range(rows)]
    return tokenizer(firsts, seconds, padding=True, truncation=True, max_length=length, return_tensors="pt")


def require_same(expected: Mapping[str, Tensor], found: Mapping[str, Tensor], real: Tensor, copy: str) -> None:
    """Compare the outputs that both have, at the `real` tokens [batch, tokens]."""
    for name in OUTPUTS:
        if name not in expected or name not in found:
            continue
        both = torch.stack([expected[name], found[name]], dim=-1)
        if name in ("start_logits", "end_logits"):  # these mean the same with any constant added
            both = (both - both[:, :1])[real.bool()]
        elif both.dim() == 4:
            both = both[real.bool()]
        gap = both.diff().abs().max()
        allowed = _TOLERANCE * both.abs().max().clamp(min=1)
        if not gap <= allowed:  # NaN too
            raise UserError(f"{copy} would not compute the same function: its {name} differ by {gap:.2g}.")
