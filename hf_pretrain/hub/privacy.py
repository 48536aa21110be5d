"""What a pushed checkpoint tells of its owner: nothing of their machine's paths, and what it must of their data."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath

import yaml
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.messages import UserError
from hf_pretrain.models.base import HfpPreTrainedModel
from hf_pretrain.training import migrations
from hf_pretrain.training.card import code
from hf_pretrain.training.model_kinds import kind_of

_PATH_KEY = re.compile(r"initial_vectors|train|valid|test|corpus|.*_(path|file|dir)")
_TEXT_KEY = re.compile(r"label|_token|prompt|_column")  # what lies under these is text, however it looks
_PATH_IN_PROSE = re.compile(r"(?:(?<![\w.:/~<])|(?<=huggingface\.co/))(?:~|[A-Za-z]:)?(?:[/\\][\w.@+-]*\w){2,}")


def without_local_paths(files: Mapping[str, Path], labels: Collection[str]) -> tuple[dict[str, Path | bytes], str]:
    """Return `files` and the text of their card, with each local path cut down to its last name.

    A file that has none stays as it is, and so do the model's `labels`, which may look like paths.
    """
    shortened: dict[str, str] = {}

    def cleaned(value: object, key: str) -> object:
        if _TEXT_KEY.search(key) and not _PATH_KEY.fullmatch(key):
            return value
        if isinstance(value, dict):
            return {name: cleaned(item, str(name)) for name, item in value.items()}
        if isinstance(value, list):
            return [cleaned(item, key) for item in value]
        if isinstance(value, str) and value not in labels and _is_path(value, key):
            return shortened.setdefault(value, _last_name(value))
        return value

    sent: dict[str, Path | bytes] = dict(files)
    for name, path in files.items():
        is_yaml = name.endswith(".yaml")
        if not is_yaml and not name.endswith(("config.json", "results.json")):
            continue
        try:
            stored = (yaml.safe_load if is_yaml else json.loads)(path.read_bytes())
        except (ValueError, yaml.YAMLError):
            raise UserError(f"{path} is damaged, so nothing was sent. Mend it, or remove it.") from None
        if (clean := cleaned(stored, "")) != stored:
            text = (
                yaml.safe_dump(clean, sort_keys=False, allow_unicode=True) if is_yaml else json.dumps(clean, indent=2)
            )
            sent[name] = text.encode()

    card = files["README.md"].read_text("utf-8")
    for given, name in shortened.items():
        card = card.replace(code(given), code(name)).replace(f"name: {given}\n", f"name: {name}\n")
    for given in sorted(set(_PATH_IN_PROSE.findall(card)) - set(labels), key=len, reverse=True):
        if given in shortened or given.startswith("~") or Path(*Path(given).parts[:3]).exists():
            card = card.replace(given, _last_name(given))
    return sent, card


def _is_path(value: str, key: str) -> bool:
    if _PATH_KEY.fullmatch(key):
        return "/" in value or "\\" in value
    return value.startswith("~/") or any(
        path.is_absolute() and len(path.parts) > 2 for path in (PurePosixPath(value), PureWindowsPath(value))
    )


def _last_name(path: str) -> str:
    return PureWindowsPath(path).name  # which parts it at either kind of slash


def traces_of_data(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> list[str]:
    """Return what can be read from this checkpoint about the text that it was trained on, as phrases."""
    config, task = model.config, kind_of(type(model).__name__).pipeline_tag
    traces = [f"its vocabulary of {len(tokenizer):,} tokens"]
    if "whole_words" in tokenizer.init_kwargs:  # one of ours, rather than a published model's
        traces[0] += ", with any names and numbers that were common enough in the text"
    if task.endswith("classification") and config.num_labels > 1:
        traces.append(f"the names of its {config.num_labels:,} labels")
    if task in ("text-generation", "fill-mask"):
        traces.append("whatever passages it has learned by heart, as any language model can")
    if not isinstance(model, HfpPreTrainedModel):
        return traces
    if (tfidf := getattr(model, "tfidf", None)) is not None:
        traces.append("which tokens the training rows and any corpus had, how often, and under which labels")
        rows = tfidf.rows_with_each_bigram()
        pairs, of_one_row = int((rows > 0).sum()), int((rows == 1).sum())
        if of_one_row or migrations.counts_repeats_as_rows(config):
            traces.append(
                f"{pairs:,} pairs of adjacent tokens, {of_one_row:,} of them from a single row, so that training rows "
                "can be read back (fine-tuning its backbone again leaves those out)"
            )
        elif pairs:
            traces.append(f"{pairs:,} pairs of adjacent tokens that two rows or more had")
    if getattr(model, "landmark_path", None) is not None:
        traces.append("the mean vectors of groups of three or more like texts, of the corpus or the training rows")
    if task == "token-classification" and config.spelling_features:
        traces.append(
            "weights for the hashes of the training words and their affixes, which can confirm a guessed word"
        )
    if task == "question-answering" and config.span_features:
        traces.append("a lexicon of how often each token was in the training questions and passages")
    return traces
