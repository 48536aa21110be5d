"""Giving a tokenizer the `spelling_ids` and lone letters that a tagger reads, and taking them away for other heads."""

import json

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from hf_pretrain.models.characters import HfpElmoSpellingTokenizer, HfpElmoTokenizer
from hf_pretrain.models.spelling import HfpSpellingTokenizer
from hf_pretrain.models.tokenizer_columns import ColumnTokenizer
from hf_pretrain.text.tokenizer import our_fields, plain_backend

_KEPT = ("model_max_length", "padding_side", "truncation_side", "clean_up_tokenization_spaces", "max_characters")


def with_spelling(tokenizer: PreTrainedTokenizerFast) -> PreTrainedTokenizerFast:
    if isinstance(tokenizer, HfpSpellingTokenizer):
        return tokenizer
    reads_characters = isinstance(tokenizer, HfpElmoTokenizer)
    return _as_class(tokenizer, HfpElmoSpellingTokenizer if reads_characters else HfpSpellingTokenizer)


def without_spelling(tokenizer: PreTrainedTokenizerFast) -> PreTrainedTokenizerFast:
    tokenizer = with_lone_letters(tokenizer, None)
    if not isinstance(tokenizer, HfpSpellingTokenizer):
        return tokenizer
    reads_characters = isinstance(tokenizer, HfpElmoTokenizer)
    names = [name for name in tokenizer.model_input_names if name != "spelling_ids"]
    plain_class = HfpElmoTokenizer if reads_characters else PreTrainedTokenizerFast
    return _as_class(tokenizer, plain_class, model_input_names=names)


def with_lone_letters(tokenizer: PreTrainedTokenizerFast, pattern: str | None) -> PreTrainedTokenizerFast:
    """Return a tokenizer in which each letter that `pattern` matches is a word, so that `pipeline` cuts as we do."""
    if (present := tokenizer.init_kwargs.get("letter_pattern")) == pattern:
        return tokenizer
    state = json.loads(plain_backend(tokenizer).to_str())
    steps = state["pre_tokenizer"]["pretokenizers"][1:] if present else list(filter(None, [state["pre_tokenizer"]]))
    if pattern:  # a byte-level token holds the space before it
        steps.insert(
            0, {"type": "Split", "pattern": {"Regex": f" ?{pattern}"}, "behavior": "Isolated", "invert": False}
        )
    state["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps} if pattern else next(iter(steps), None)
    # A stock class would rebuild its own steps on loading.
    own_class = type(tokenizer) if isinstance(tokenizer, ColumnTokenizer) else PreTrainedTokenizerFast
    fields = {"model_input_names": tokenizer.model_input_names} | ({"letter_pattern": pattern} if pattern else {})
    return _as_class(tokenizer, own_class, tokenizer_object=Tokenizer.from_str(json.dumps(state)), **fields)


def _as_class(
    tokenizer: PreTrainedTokenizerFast, new_class: type[PreTrainedTokenizerFast], **changes: object
) -> PreTrainedTokenizerFast:
    """Return a tokenizer of another class that gives the same tokens."""
    kept = {name: getattr(tokenizer, name) for name in _KEPT if hasattr(tokenizer, name)}
    fields = kept | tokenizer.special_tokens_map | our_fields(tokenizer)
    return new_class(**fields | {"tokenizer_object": plain_backend(tokenizer)} | changes)
