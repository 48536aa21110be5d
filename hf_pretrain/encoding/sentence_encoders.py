"""Reading what a sentence-transformers checkpoint does around its Transformer, and putting it under our heads."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import normalizers
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.messages import UserError
from hf_pretrain.models.sentence_encoder import ACTIVATIONS, HfpSentenceEncoderConfig, SentencePooler
from hf_pretrain.text.tokenizer import with_normalizer
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.checkpoint import Checkpoint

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

    def copy_files(self, folder: Path) -> None:
        """Make the converted Transformer in `folder` the same sentence encoder."""
        for name, path in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)


def read_encoder(checkpoint: Checkpoint) -> SentenceEncoder | None:
    """Read a checkpoint's sentence-transformers files. Return None if it is no sentence encoder."""
    files: dict[str, Path] = {}

    def find(name: str) -> Path:
        if ".." in Path(name).parts or Path(name).is_absolute() or not (path := checkpoints.file_of(checkpoint, name)):
            raise UserError(f"{checkpoint} has no {name}. Copy the whole folder, with its weights as safetensors.")
        return files.setdefault(name, path)

    def read(name: str) -> Any:
        return json.loads(find(name).read_bytes())

    def lacking(what: str) -> UserError:
        return UserError(
            f"{checkpoint} has {what}, which we lack. Remove its modules.json to use the Transformer alone."
        )

    if checkpoints.file_of(checkpoint, "modules.json") is None:
        return None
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
        of_transformer = read(_OF_TRANSFORMER) if checkpoints.file_of(checkpoint, _OF_TRANSFORMER) else {}
        of_model = read(_OF_MODEL) if checkpoints.file_of(checkpoint, _OF_MODEL) else {}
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


def read_pooling(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """Return the model settings that wrap a sentence encoder, or None if the checkpoint is none."""
    encoder = read_encoder(checkpoint)
    return None if encoder is None else {"pooling": encoder.pooling, "normalize": encoder.normalize}


def wrapper_config(encoder: PreTrainedConfig, fields: dict[str, Any]) -> PreTrainedConfig:
    shared = ("vocab_size", "hidden_size", "pad_token_id", "max_position_embeddings")
    inherited = {name: getattr(encoder, name) for name in shared if hasattr(encoder, name)}
    own = encoder.to_diff_dict()
    own.pop("dtype", None)  # or the encoder would keep the precision that it was stored in, whatever the head's
    return checkpoints.build_config(HfpSentenceEncoderConfig, inherited | {"encoder": own} | fields)


def load_wrapped(
    auto_class: str, checkpoint: Checkpoint, config: PreTrainedConfig, encoder: SentenceEncoder
) -> PreTrainedModel:
    """Build a new head of `config` over the weights of `checkpoint`, which `encoder` describes."""
    with checkpoints.quiet_transformers():
        model = getattr(transformers, auto_class).from_config(config, dtype="float32")
    transformer = model.base_model.encoder
    transformer.load_state_dict(checkpoints.load_model("AutoModel", checkpoint, transformer.config).state_dict())
    encoder.load_dense(model.base_model.sentence)
    return model.eval()
