"""Opening and saving checkpoints, ours or stock, with short errors and no remote code."""

import copy
import dataclasses
import hashlib
import math
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import torch
import transformers
from accelerate.utils import patch_environment
from huggingface_hub.errors import StrictDataclassError
from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast
from transformers.utils import cached_file

from hf_pretrain.data.file import refuse_lfs_pointer
from hf_pretrain.messages import UserError
from hf_pretrain.models import FAMILIES
from hf_pretrain.models.sentence_encoder import encoder_class
from hf_pretrain.storage import read_json, write_json
from hf_pretrain.training.model_kinds import kind_of
from hf_pretrain.training.recipe import Recipe, Section

Checkpoint = str | os.PathLike[str]  # a folder or a Hub id
BASELINE_CONFIG = "baseline.json"  # in place of config.json, in the folder of a TF-IDF baseline

# Config fields that follow from the tokenizer, the labels or transformers itself.
_DERIVED = {"format_version", "vocab_size", "pad_token_id", "bos_token_id", "eos_token_id"}
_DERIVED |= {"tfidf_paired", "tfidf_unigrams", "tfidf_bigrams", "tfidf_text_size", "logit_scale"}
_DERIVED |= {field.name for field in dataclasses.fields(PreTrainedConfig)}
_BEFORE_TASK = "hfp_before_task"  # in tokenizer_config.json: the settings that those of a task replaced
_MOST_LAYERS = 1000
_MOST_ATTENDED, _MOST_TOKENS = 16_384, 1 << 20


def as_checkpoint(given: object) -> Checkpoint:
    """Check what a caller passed for a checkpoint, and expand `~`."""
    if not isinstance(given, str | os.PathLike):
        raise UserError(f"Give a folder or a Hub id, not a {type(given).__name__}. Its save_pretrained makes a folder.")
    return os.path.expanduser(given)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def as_checkpoints(given: object) -> list[Checkpoint]:
    """Check what a caller passed for one checkpoint or several, and list them."""
    return list(map(as_checkpoint, given if isinstance(given, Iterable) and not isinstance(given, str) else [given]))


def locate(checkpoint: Checkpoint) -> tuple[Checkpoint, str | None]:
    """Return the folder or the repository, and the revision if it is named as in `owner/name@revision`."""
    repository, _, revision = str(checkpoint).partition("@")
    if Path(checkpoint).exists() or Path(repository).exists() or not revision:
        return checkpoint, None
    return repository, revision


def file_of(checkpoint: Checkpoint, name: str) -> Path | None:
    """Return the path of one of a checkpoint's files, fetched if it is on the Hub, or None if there is none."""
    place, revision = locate(checkpoint)
    try:
        path = cached_file(place, name, revision=revision)
    except OSError:
        return None
    return None if path is None else Path(path)


def at_commit_of(checkpoint: Checkpoint, fetched: Path) -> Checkpoint:
    """Name a Hub checkpoint by the commit that one of its files came from. The Hub is not asked twice about those."""
    return checkpoint if Path(checkpoint).exists() else f"{locate(checkpoint)[0]}@{fetched.parent.name}"


def is_family(model: Checkpoint) -> bool:
    """Tell whether `model` names one of the six families, rather than a checkpoint in a folder of that name."""
    return model in FAMILIES and not Path(model, "config.json").exists()


def is_baseline(checkpoint: Checkpoint) -> bool:
    return Path(checkpoint, BASELINE_CONFIG).is_file() and not Path(checkpoint, "config.json").exists()


def read_model_settings(recipe: Recipe, config_class: type[PreTrainedConfig]) -> Section:
    if "vocab_size" in recipe.sections["model"]:
        raise UserError("model.vocab_size follows from the tokenizer. Set tokenizer.vocab_size.")
    return recipe.read("model", config_class, _DERIVED)


def resolved_model_settings(config: PreTrainedConfig) -> Section:
    return {
        field.name: getattr(config, field.name) for field in dataclasses.fields(config) if field.name not in _DERIVED
    }


def build_config(config_class: type[PreTrainedConfig], fields: Section) -> PreTrainedConfig:
    with checking_model_settings():
        return config_class(**fields)


@contextmanager
def checking_model_settings() -> Iterator[None]:
    try:
        yield
    except StrictDataclassError as error:
        raise UserError(f"In the model settings, {error.__cause__ or error}.") from None


def load_config(checkpoint: Checkpoint) -> PreTrainedConfig:
    nested = next(Path(checkpoint).glob("0_*/config.json"), None)
    if nested and "model_type" not in (read_json(Path(checkpoint, "config.json")) or {}):
        raise UserError(
            f"{checkpoint} has sentence-transformers' older layout, with the model in {nested.parent.name}/. "
            "Convert it: SentenceTransformer(folder).save(new_folder)."
        )
    place, revision = locate(checkpoint)
    with _opening(checkpoint, "config.json"):
        config = AutoConfig.from_pretrained(place, revision=revision, trust_remote_code=False)
    if config.id2label and sorted(config.id2label) != list(range(len(config.id2label))):
        raise UserError(f"{checkpoint}: id2label must number the labels from 0, with no gaps. Mend config.json.")
    if not isinstance(getattr(config, "hfp_data", {}), dict):
        raise UserError(f"{checkpoint}: hfp_data must be a mapping of settings. Mend config.json, or remove that key.")
    return config


def load_tokenizer(checkpoint: Checkpoint) -> PreTrainedTokenizerFast:
    place, revision = locate(checkpoint)
    with _opening(checkpoint, "tokenizer.json", "vocab.txt", "vocab.json", "tokenizer_config.json"):
        tokenizer = AutoTokenizer.from_pretrained(place, revision=revision, trust_remote_code=False)
    if not isinstance(tokenizer, PreTrainedTokenizerFast):
        raise UserError(f"The tokenizer of {checkpoint} gives no offsets. Use a checkpoint with a tokenizer.json.")
    for name in ("is_local", "local_files_only", "revision"):  # facts about this call, which saving would write down
        tokenizer.init_kwargs.pop(name, None)
    if before := tokenizer.init_kwargs.pop(_BEFORE_TASK, None):  # our codecs cut and split for themselves
        tokenizer.model_max_length, tokenizer.split_special_tokens = before["length"], before["split_special_tokens"]
        tokenizer.backend_tokenizer.encode_special_tokens = tokenizer.split_special_tokens
        tokenizer.backend_tokenizer.no_truncation()
    require_rows_for(tokenizer, (read_json(Path(checkpoint, "config.json")) or {}).get("vocab_size"))
    return tokenizer


def require_rows_for(tokenizer: PreTrainedTokenizerFast, vocab_size: object) -> None:
    if isinstance(vocab_size, int) and len(tokenizer) > vocab_size:
        raise UserError(
            f"The tokenizer of {tokenizer.name_or_path or 'this model'} has {len(tokenizer):,} tokens, "
            f"and the model only {vocab_size:,}. Put back the model's own tokenizer, or resize its embeddings."
        )


def feasible_length(config: PreTrainedConfig) -> int:
    return _MOST_ATTENDED if getattr(config, "positions", None) == "rotary" else _MOST_TOKENS


def require_feasible_length(length: int, config: PreTrainedConfig) -> None:
    """Refuse a length that would not fit: even with rotary positions, attention's memory grows with its square."""
    if length > (limit := feasible_length(config)):
        raise UserError(f"data.max_length can be at most {limit:,} for this model, not {length:,}: more would not fit.")


def require_memory(auto: Any, config: PreTrainedConfig, copies: int = 1, device: torch.device | None = None) -> None:
    """Refuse a model if `copies` of its weights alone would overfill the device, before any is allocated."""
    if (getattr(config, "num_hidden_layers", 0) or 0) > _MOST_LAYERS:
        raise UserError(f"The model has {config.num_hidden_layers:,} layers, and the limit is {_MOST_LAYERS:,}.")
    on_gpu = device is not None and device.type == "cuda"
    memory = torch.cuda.get_device_properties(device).total_memory if on_gpu else psutil.virtual_memory().total
    try:
        with torch.device("meta"), quiet_transformers():
            needed: float = 4 * copies * auto.from_config(copy.deepcopy(config)).num_parameters()
    except (RuntimeError, TypeError) as error:
        if "overflow" not in str(error).lower():
            raise
        needed = math.inf
    if needed > memory:
        raise UserError(
            f"The model needs at least {needed / 2**30:,.0f} GiB, and there are {memory / 2**30:,.0f}. "
            "Choose a smaller one: see model.hidden_size, model.num_hidden_layers and tokenizer.vocab_size."
        )


def load_with_gaps(
    auto_class: str, checkpoint: Checkpoint, config: PreTrainedConfig | None = None
) -> tuple[PreTrainedModel, list[str]]:
    """Load a model in float32, and name those of its weights that the checkpoint could not fill."""
    config = config or load_config(checkpoint)
    auto = encoder_class(config) if auto_class == "AutoModel" else getattr(transformers, auto_class)
    if type(config) not in auto._model_mapping:
        raise UserError(f"{checkpoint} is a {config.model_type} model, for which transformers has no {auto_class}.")
    require_memory(auto, config)
    place, revision = locate(checkpoint)
    with _opening(checkpoint, "config.json"), _refusing_pickles(checkpoint):
        model, report = auto.from_pretrained(
            place,
            revision=revision,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            use_kernels=False,  # which on a GPU would be fetched from the Hub, and run
            use_safetensors=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    return model, sorted({*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])})


@contextmanager
def _refusing_pickles(checkpoint: Checkpoint) -> Iterator[None]:
    """Refuse pickled weights, for which transformers would have a bot open a pull request, and load from that."""
    refusal = OSError(
        "it has its weights only as a pickle, which could run code, or not at all. On the Hub, a pull request often "
        "has them as safetensors: name it as in owner/name@refs/pr/1. Or, if you trust it, convert it: "
        "load it with from_pretrained and save it with save_pretrained."
    )
    if any(Path(checkpoint).glob("pytorch_model*.bin")) and not any(Path(checkpoint).glob("*.safetensors")):
        raise refusal
    try:
        with patch_environment(DISABLE_SAFETENSORS_CONVERSION="1"):
            yield
    except OSError as error:
        if "cannot be loaded with `safetensors`" in str(error):
            raise refusal from None
        raise


def load_model(
    auto_class: str, checkpoint: Checkpoint, config: PreTrainedConfig | None = None, new_head: bool = False
) -> PreTrainedModel:
    """Load a model in float32. The checkpoint must hold the backbone, and the head too unless `new_head` is set."""
    model, lacking = load_with_gaps(auto_class, checkpoint, config)
    require_sound(model, lacking, checkpoint, new_head)
    return model


def require_sound(model: PreTrainedModel, lacking: list[str], checkpoint: Checkpoint, new_head: bool) -> None:
    """Refuse a loaded model that has a weight which is not finite, or is `lacking` any but those of a `new_head`."""
    if new_head and model.base_model is model:  # as in T5's span head, which has no backbone to tell apart
        raise UserError(
            f"A {model.config.model_type} model cannot be fine-tuned for this task. Choose an encoder, such as BERT."
        )
    if new_head or model.base_model is model:  # stock poolers lie in the backbone, and many checkpoints have none
        prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
        lacking = [key for key in lacking if key.startswith(prefix) and "pooler" not in key]
    if lacking:
        raise UserError(
            f"{checkpoint} has no weights that fit {lacking[0]}. Check the checkpoint and the model settings."
        )
    for name, weights in model.named_parameters():
        if not weights.detach().sum().isfinite():
            raise UserError(
                f"{checkpoint} is damaged: {name} is not all finite numbers (NaN). Train or fetch it again."
            )


def save_checkpoint(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerFast,
    folder: Path,
    keep_names: bool = False,
    **options: object,
) -> None:
    """Save a model and its tokenizer. `keep_names` names the weights as in memory, which Trainer resumes by."""
    with quiet_transformers():
        model.save_pretrained(folder, save_original_format=not keep_names, **options)
    data = getattr(model.config, "hfp_data", {})
    is_for_task = "task" in data and kind_of(type(model).__name__).auto_class != "AutoModel"
    save_tokenizer(tokenizer, folder, data.get("max_length") if is_for_task else None)
    for path in folder.glob("*.safetensors"):  # which that library leaves readable by their owner alone
        shutil.copymode(folder / "config.json", path)


def save_tokenizer(
    tokenizer: PreTrainedTokenizerFast, folder: Path, max_length: int | None = None, split_special_tokens: bool = True
) -> None:
    """Save a tokenizer. A plain one goes under the name that transformers 4 knows too.

    Args:
        tokenizer: What to save.
        folder: Where to save it.
        max_length: The length of a task's inputs. With it, other programs, such as `pipeline()`, get a tokenizer that
            reads a text as the task does. `load_tokenizer` gives back the one that was saved, which can read more.
        split_special_tokens: Whether that task takes a [SEP] in a text for text.
    """
    backend = tokenizer.backend_tokenizer
    backend.no_padding()  # or the last call's settings would become the saved defaults
    backend.no_truncation()
    changes: dict[str, object] = {}
    if max_length is not None:
        backend.enable_truncation(max_length, direction=tokenizer.truncation_side)
        before = {"length": tokenizer.model_max_length, "split_special_tokens": tokenizer.split_special_tokens}
        changes = {"model_max_length": max_length, "split_special_tokens": split_special_tokens, _BEFORE_TASK: before}
    with quiet_transformers():
        tokenizer.save_pretrained(folder)
    backend.no_truncation()
    if type(tokenizer) is PreTrainedTokenizerFast:
        changes["tokenizer_class"] = "PreTrainedTokenizerFast"
    path = folder / "tokenizer_config.json"
    write_json(path, (read_json(path) or {}) | changes)


def checkpoint_fingerprint(checkpoint: Checkpoint) -> str:
    """Hash a folder's weights, config and tokenizer; a Hub id stands for itself."""
    if not Path(checkpoint).is_dir():
        return str(checkpoint)
    digest = hashlib.sha256()
    for pattern in ("*.safetensors", "config.json", "tokenizer.json", "vocab.*"):
        for path in sorted(Path(checkpoint).glob(pattern)):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:24]


def public_name(checkpoint: Checkpoint) -> str:
    """Return a Hub id, or a folder's name without its path."""
    return Path(checkpoint).resolve().name if Path(checkpoint).is_dir() else str(checkpoint)


def distinct_names(checkpoints: Sequence[Checkpoint], taken: Collection[str] = ()) -> list[str]:
    """Name the checkpoints. A folder whose name is shared or `taken` gets its parent's name before its own."""
    names = [*map(public_name, checkpoints)]
    return [
        f"{Path(path).resolve().parent.name}/{name}"
        if Path(path).is_dir() and [*names, *taken].count(name) > 1
        else name
        for path, name in zip(checkpoints, names, strict=True)
    ]


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence transformers' loading reports and bars: we check what they would say."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def _opening(checkpoint: Checkpoint, *needs_one_of: str) -> Iterator[None]:
    path = Path(locate(checkpoint)[0])
    if is_baseline(path):
        raise UserError(f"{checkpoint} is a TF-IDF baseline, not a network. Only `predict` and `evaluate` take it.")
    if path.is_dir():
        if not any((path / name).exists() for name in needs_one_of):
            raise UserError(f"{checkpoint} has no {needs_one_of[0]}. Give the output folder of a finished run.")
        for file in [*path.glob("*.safetensors"), *path.glob("*.json")]:
            refuse_lfs_pointer(file.read_bytes() if file.is_file() and file.stat().st_size < 1000 else b"", str(file))
    elif path.exists():
        raise UserError(f"{checkpoint} is a file. Give the checkpoint's folder.")
    elif path.is_absolute() or len(path.parts) > 2 or str(checkpoint).startswith(".") or Path(path.parts[0]).is_dir():
        raise UserError(f"There is no folder {checkpoint}.")
    shows_downloads = not path.is_dir() and sys.stderr.isatty() and not are_progress_bars_disabled()
    try:
        with quiet_transformers():
            if shows_downloads:
                enable_progress_bars()
            yield
    except (OSError, ValueError, RecursionError, SafetensorError, StrictDataclassError) as error:
        cause = error.__cause__ if isinstance(error, StrictDataclassError) and error.__cause__ else error
        reason = str(cause).strip().splitlines()[0]
        if not path.is_dir():
            raise UserError(f"{checkpoint} is not a folder, and could not be loaded from the Hub: {reason}") from None
        raise UserError(f"Cannot load {checkpoint}: {reason}") from None
