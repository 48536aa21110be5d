"""What makes a saved backbone a sentence encoder, which sentence-transformers reads as we do."""

from pathlib import Path

from transformers import PreTrainedTokenizerFast

from hf_pretrain import storage
from hf_pretrain.training.processes import on_main_process

LONGEST_SENTENCE = 8192  # tokens, for a sentence encoder that sets no limit


def set_up_for_sentences(tokenizer: PreTrainedTokenizerFast, max_length: int) -> None:
    """Have the tokenizer, once it is saved, cut a text at `max_length` and take a [SEP] in it for text."""
    tokenizer.model_max_length = max_length
    tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = True
    if tokenizer.pad_token is None:  # the stock GPTs have none
        tokenizer.pad_token = tokenizer.eos_token


@on_main_process
def write_modules(folder: Path, width: int) -> None:
    """Say that a text's vector is its tokens' mean at unit length, in the form that all releases know."""
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(paths.items())
    ]
    pooling = {"word_embedding_dimension": width, "pooling_mode_mean_tokens": True}
    storage.write_json(folder / paths["Pooling"] / "config.json", pooling)
    storage.write_json(folder / "modules.json", modules)
