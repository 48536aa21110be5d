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
    base = results.get("base_model")
    closing = [*_teacher(results), "## Limits\n", f"{_LIMITS} It was not scored on held-out data."]
    evaluations = None
    # The test rows chose nothing, so theirs is the figure to publish.
    split, scored = ("test", results["test"]) if "test" in results else ("valid", results)
    if scores := {metric: value for metric, value in scored["metrics"].items() if isinstance(value, float)}:
        rows_of = results["data"][split]
        table = [
            "| metric | value |",
            "|---|---|",
            *(f"| {metric} | {value:.4g} |" for metric, value in scores.items()),
        ]
        closing = ["## Scores\n", f"On {code(rows_of)}.\n", *table, "", *_teacher(results)]
        closing += ["## Limits\n", f"{_LIMITS} The scores come from one run and one held-out set."]
        finite = {name: round(value, 4) for name, value in scores.items() if math.isfinite(value)}  # JSON has no others
        task = kind_of(type(model).__name__).pipeline_tag
        evaluations = [EvalResult(task, "custom", rows_of, name, value) for name, value in finite.items()]
    _write(folder, model, tokenizer, _origin(results), closing, base, evaluations or None)


def _origin(results: dict[str, Any]) -> str:
    data, base = results["data"], results.get("base_model")
    if "teacher" in results:
        start = f" from {code(base)}" if base else ""
        labels = f" and the labels of {code(data['train'])}" if data["train"] else ""
        learned = f"trained{start} on the answers of {code(results['teacher'])} for {code(data['corpus'])}{labels}"
    else:
        learned = f"trained from {code(base) if base else 'random weights'} on {code(data['train'])}"
    return (
        f"{learned} by hf-pretrain's recipe {code(results['recipe'])}: {results['steps']:,} steps, "
        f"{results['epochs']:.3g} epochs, {results['seconds']:,.0f} seconds on {results['hardware']['device']}. "
        "`recipe.yaml` has every setting and `results.json` every figure."
    )


def _teacher(results: dict[str, Any]) -> list[str]:
    if "teacher" not in results:
        return []
    return [
        "## Teacher\n",
        f"This model was distilled from {code(results['teacher'])}, and inherits its biases and errors. The teacher's "
        "licence may bind it too: read that before you share it or use it in a product.\n",
    ]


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
