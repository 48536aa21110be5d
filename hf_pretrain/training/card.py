"""Model cards, written from what happened: a run's results, or where converted weights came from."""

import math
import re
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCardData
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.models import family_of
from hf_pretrain.models.base import HfpPreTrainedModel
from hf_pretrain.training.model_kinds import kind_of

_LIMITS = "The model knows only the text that it was trained on, and carries that text's biases and errors."


def write_card(
    folder: Path, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, results: dict[str, Any]
) -> None:
    """The card of a finished run."""
    data, base = results["data"], results.get("base_model")
    task = kind_of(type(model).__name__).pipeline_tag
    scores = {metric: value for metric, value in results["metrics"].items() if isinstance(value, float)}
    origin = (
        f"trained from {code(base) if base else 'random weights'} on {code(data['train'])} by hf-pretrain's recipe "
        f"{code(results['recipe'])}: {results['steps']:,} steps, {results['epochs']:.3g} epochs, "
        f"{results['seconds']:,.0f} seconds on {results['hardware']['device']}. "
        "`recipe.yaml` has every setting and `results.json` every figure."
    )
    closing = ["## Limits\n", f"{_LIMITS} It was not scored on held-out data."]
    if scores:
        rows = [f"| {metric} | {value:.4g} |" for metric, value in scores.items()]
        closing = ["## Scores\n", f"On {code(data['valid'])}.\n", "| metric | value |", "|---|---|", *rows, ""]
        closing += ["## Limits\n", f"{_LIMITS} The scores come from one run and one held-out set."]
    finite = {name: round(value, 4) for name, value in scores.items() if math.isfinite(value)}  # JSON has no others
    evaluations = [EvalResult(task, "custom", data["valid"], name, value) for name, value in finite.items()]
    _write(folder, model, tokenizer, origin, closing, base, evaluations or None)


def write_unscored_card(
    folder: Path,
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerFast,
    origin: str,
    base: str | None = None,
    remarks: str = "",
) -> None:
    """The card of weights that come with no results. `origin` ends the sentence "A model with n parameters, "."""
    limits = f"{_LIMITS} This copy was not scored, and the licence of its source applies. {remarks}"
    _write(folder, model, tokenizer, origin, ["## Limits\n", limits.strip()], base, None)


def with_checkpoint(card: str, name: str) -> str:
    """The card with its example loading `name`."""
    return re.sub(r"(?m)^checkpoint = .*  # this folder, or .*$", lambda _: f"checkpoint = {name!r}", card)


def code(text: str) -> str:
    """A user's words as inline code, so that Markdown and HTML in them stay text."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " * (len(fence) > 1)
    return f"{fence}{gap}{' '.join(text.split())}{gap}{fence}"


def _write(
    folder: Path,
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerFast,
    origin: str,
    closing: list[str],
    base: str | None,
    evaluations: list[EvalResult] | None,
) -> None:
    name = folder.resolve().name
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag=kind_of(type(model).__name__).pipeline_tag,
        tags=["hf-pretrain", family_of(model.config) or model.config.model_type],
        base_model=base if base and "/" in base else None,  # a folder's name means nothing on the Hub
        model_name=name,
        eval_results=evaluations,
    )
    lines = [
        f"---\n{metadata.to_yaml()}\n---\n",
        f"# {code(name)}\n",
        f"A `{type(model).__name__}` with {model.num_parameters():,} parameters, {origin}\n",
        *_usage(name, model, tokenizer),
        *closing,
    ]
    (folder / "README.md").write_text("\n".join(lines) + "\n", "utf-8")


def _usage(name: str, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> list[str]:
    kind = kind_of(type(model).__name__)
    ours = isinstance(model, HfpPreTrainedModel)
    texts = '"Who wrote it?", "Ada wrote it."' if kind.pipeline_tag == "question-answering" else '"a river bank"'
    trust = ", trust_remote_code=True" if ours else ""
    lines = [
        "## Use\n",
        "```python",
        f"from transformers import {kind.auto_class}, AutoTokenizer\n",
        f"checkpoint = {name!r}  # this folder, or its id on the Hub",
        f"tokenizer = AutoTokenizer.from_pretrained(checkpoint{trust})",
        f"model = {kind.auto_class}.from_pretrained(checkpoint{trust})",
        f'print(model(**tokenizer({texts}, return_tensors="pt")).{kind.output}.shape)',
        "```\n",
    ]
    if ours:
        lines.append("After `import hf_pretrain`, `trust_remote_code` is not needed.\n")
    if segmenter := tokenizer.init_kwargs.get("segmenter"):
        lines.append(
            f"Chinese was segmented with {segmenter}, which `AutoTokenizer` does not do. Segment it first: "
            f'`" ".join({segmenter}.cut(text))`.\n'
        )
    return lines
