"""The files of sentence-transformers, which say what a sentence encoder does around its Transformer."""

import json
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import normalizers
from transformers import PreTrainedTokenizerFast

from hf_pretrain import storage
from hf_pretrain.messages import UserError
from hf_pretrain.models.sentence_encoder import ACTIVATIONS, SentencePooler
from hf_pretrain.text.tokenizer import with_normalizer
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.processes import on_main_process

LONGEST_SENTENCE = 8192  # tokens, for a sentence encoder that sets no limit
# Each pooling by sentence-transformers' older and newer names, in the order in which the older ones are concatenated.
_POOLINGS = {
    "first": ("cls_token", "cls"),
    "max": ("max_tokens", "max"),
    "mean": ("mean_tokens", "mean"),
    "root_mean": ("mean_sqrt_len_tokens",),
    "weighted_mean": ("weightedmean_tokens", "weightedmean"),
    "last": ("lasttoken",),
}
_OF_TRANSFORMER, _OF_MODEL = "sentence_bert_config.json", "config_sentence_transformers.json"


@dataclass(frozen=True)
class SentenceEncoder:
    """All that decides a sentence's vector, beside the Transformer and its tokenizer."""

    pooling: str = "mean"
    normalize: bool = False
    dense: list[dict[str, Any]] = field(default_factory=list)  # as `SentencePooler` takes them
    dense_weights: list[Path] = field(default_factory=list)
    prompt: str = ""  # the default one, which goes before every text
    pools_prompt: bool = True
    lowercase: bool = False
    max_length: int | None = None
    files: dict[str, Path] = field(default_factory=dict)  # that say all this, by their names in the checkpoint

    def adapt(self, tokenizer: PreTrainedTokenizerFast) -> PreTrainedTokenizerFast:
        """Return the checkpoint's tokenizer as sentence-transformers sets it up."""
        tokenizer.model_max_length = max(tokenizer.model_max_length, self.max_length or 0)
        return with_normalizer(tokenizer, normalizers.Lowercase()) if self.lowercase else tokenizer

    def unpooled_tokens(self, tokenizer: PreTrainedTokenizerFast) -> int:
        """Count the tokens at the start of an input that pooling leaves out: those up to the end of the prompt."""
        if self.pools_prompt or not self.prompt:
            return 0
        ids = tokenizer(self.prompt).input_ids
        return len(ids) - (ids[-1] in tokenizer.all_special_ids)

    def load_dense(self, pooler: SentencePooler) -> None:
        for layer, path in zip(pooler.dense, self.dense_weights, strict=True):
            try:
                layer.load_state_dict(load_file(path))
            except (RuntimeError, SafetensorError):
                raise UserError(f"{path} is damaged, or does not fit its config.json. Fetch it again.") from None

    @on_main_process
    def copy_files(self, folder: Path) -> None:
        """Make the Transformer in `folder` the same sentence encoder."""
        for name, path in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)


def read_encoder(checkpoint: Checkpoint) -> SentenceEncoder | None:
    """Read a checkpoint's sentence-transformers files. Return None if it is no sentence encoder."""
    if (listing := checkpoints.file_of(checkpoint, "modules.json")) is None:
        return None
    files: dict[str, Path] = {}
    file_of = partial(checkpoints.file_of, checkpoints.at_commit_of(checkpoint, listing))

    def find(name: str) -> Path:
        if ".." in Path(name).parts or Path(name).is_absolute() or not (path := file_of(name)):
            raise UserError(f"{checkpoint} has no {name}. Copy the whole folder, with its weights as safetensors.")
        return files.setdefault(name, path)

    def read(name: str) -> Any:
        return json.loads(find(name).read_bytes())

    def lacking(what: str) -> UserError:
        return UserError(
            f"{checkpoint} has {what}, which we lack. Remove its modules.json to use the Transformer alone."
        )

    try:
        modules = [(module["type"].rpartition(".")[2], module["path"]) for module in read("modules.json")]
        kinds = [kind for kind, _ in modules]
        if "Pooling" not in kinds:
            return None
        after_pooling = ["Dense"] * kinds.count("Dense") + ["Normalize"] * ("Normalize" in kinds)
        if kinds != ["Transformer", "Pooling", *after_pooling]:
            raise lacking(f"the modules {', '.join(kinds)}, an arrangement")
        pooling = read(f"{modules[1][1]}/config.json")
        dense, dense_weights = [], []
        for path in (path for kind, path in modules if kind == "Dense"):
            layer = read(f"{path}/config.json")
            activation = layer.get("activation_function", "Tanh").rpartition(".")[2]
            if activation not in ACTIVATIONS or layer.get("use_residual"):
                raise lacking(f"in {path} a kind of dense layer")
            dense.append({"width": layer["out_features"], "bias": layer.get("bias", True), "activation": activation})
            dense_weights.append(find(f"{path}/model.safetensors"))
        of_transformer = read(_OF_TRANSFORMER) if file_of(_OF_TRANSFORMER) else {}
        of_model = read(_OF_MODEL) if file_of(_OF_MODEL) else {}
        return SentenceEncoder(
            pooling="+".join(_poolings(pooling)),
            normalize="Normalize" in kinds,
            dense=dense,
            dense_weights=dense_weights,
            prompt=of_model["prompts"][name] if (name := of_model.get("default_prompt_name")) else "",
            pools_prompt=pooling.get("include_prompt", True),
            lowercase=bool(of_transformer.get("do_lower_case")),
            max_length=of_transformer.get("max_seq_length"),
            files=files,
        )
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"Cannot read the sentence-transformers files of {checkpoint} ({error}). Mend them, or remove modules.json."
        ) from None


def _poolings(config: dict[str, Any]) -> list[str]:
    ours = {name: pooling for pooling, names in _POOLINGS.items() for name in names}
    if mode := config.get("pooling_mode"):
        return [ours[name] for name in ([mode] if isinstance(mode, str) else mode)]
    return [pooling for name, pooling in ours.items() if config.get(f"pooling_mode_{name}")] or ["mean"]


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
