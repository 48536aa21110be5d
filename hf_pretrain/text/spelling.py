"""Giving a tokenizer the `spelling_ids` that a tagger reads, and taking them away for a head that does not."""

from transformers import PreTrainedTokenizerFast

from hf_pretrain.models.characters import HfpElmoSpellingTokenizer, HfpElmoTokenizer
from hf_pretrain.models.spelling import HfpSpellingTokenizer
from hf_pretrain.text.tokenizer import our_fields, plain_backend

_KEPT = ("model_max_length", "padding_side", "truncation_side", "clean_up_tokenization_spaces", "max_characters")


def with_spelling(tokenizer: PreTrainedTokenizerFast) -> PreTrainedTokenizerFast:
    if isinstance(tokenizer, HfpSpellingTokenizer):
        return tokenizer
    reads_characters = isinstance(tokenizer, HfpElmoTokenizer)
    return _as_class(tokenizer, HfpElmoSpellingTokenizer if reads_characters else HfpSpellingTokenizer)


def without_spelling(tokenizer: PreTrainedTokenizerFast) -> PreTrainedTokenizerFast:
    if not isinstance(tokenizer, HfpSpellingTokenizer):
        return tokenizer
    reads_characters = isinstance(tokenizer, HfpElmoTokenizer)
    names = [name for name in tokenizer.model_input_names if name != "spelling_ids"]
    plain_class = HfpElmoTokenizer if reads_characters else PreTrainedTokenizerFast
    return _as_class(tokenizer, plain_class, model_input_names=names)


def _as_class(
    tokenizer: PreTrainedTokenizerFast, new_class: type[PreTrainedTokenizerFast], **changes: object
) -> PreTrainedTokenizerFast:
    """Return a tokenizer of another class that gives the same tokens."""
    kept = {name: getattr(tokenizer, name) for name in _KEPT if hasattr(tokenizer, name)}
    fields = kept | tokenizer.special_tokens_map | our_fields(tokenizer) | changes
    return new_class(tokenizer_object=plain_backend(tokenizer), **fields)
