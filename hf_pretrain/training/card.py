"""Model cards, written from what happened: a run's results, or where converted weights came from."""

import math
import re
from pathlib import Path

from huggingface_hub import EvalResult, ModelCardData
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.messages import printable
from hf_pretrain.models import family_of
from hf_pretrain.training.card_example import usage
from hf_pretrain.training.card_metadata import published_ancestor
from hf_pretrain.training.checkpoint import Checkpoint, public_name
from hf_pretrain.training.model_kinds import kind_of
from hf_pretrain.training.results import Results

_LABELS_SHOWN = 100
_LANGUAGES = {"en": "English", "zh": "Chinese"}
_LIMITS = "The model knows only the text that it was trained on, and carries that text's biases and errors."


def write_card(
    folder: Path,
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerFast,
    results: Results,
    license: str | None = None,
    language: str | None = None,
) -> None:
    """Write the card of a finished run."""
    language = language or results["data"].get("language")
    # The test rows chose nothing, so theirs is the figure to publish.
    split, scored = ("test", results["test"]) if "test" in results else ("valid", results)
    scores = {metric: value for metric, value in scored["metrics"].items() if isinstance(value, float)}
    embeds = model.base_model is model and kind_of(type(model).__name__).auto_class == "AutoModel"
    metadata = _metadata(folder, model, _published(results, "base_model") or _published(results, "teacher"), embeds)
    metadata.language, metadata.license = language, license
    sections = _facts(model, results, language, license)
    limits = f"{_LIMITS} It was not scored on held-out data."
    if scores:
        rows_of = results["data"][split]
        sections += _scores(scored, scores, rows_of, chose_the_model=split == "valid" and "baseline" in scored)
        limits = f"{_LIMITS} The scores come from one run and one held-out set."
        finite = {name: round(value, 4) for name, value in scores.items() if math.isfinite(value)}  # JSON has no others
        task = metadata.pipeline_tag or ""
        metadata.eval_results = [EvalResult(task, "custom", rows_of, *score) for score in finite.items()] or None
    sections += usage(folder.resolve().name, model, tokenizer, language, embeds)
    warnings = [f"**Warning from its training:** {warning}.\n" for warning in results.get("warnings", [])]
    if "teacher" in results:
        sections += [
            "## Teacher\n",
            f"This model was distilled from {_parent(results, 'teacher')}, and inherits its biases and errors. The "
            "teacher's licence may bind it too: read that before you share it or use it in a product.\n",
        ]
    _write(folder, model, metadata, _origin(results), [*warnings, *sections, "## Limits\n", limits])


def parents(start: Checkpoint | None, teacher: Checkpoint | None = None) -> dict[str, object]:
    """Return, for results.json, what a run's starting checkpoint and its teacher are called here and on the Hub."""
    given = {"base_model": start} | ({"teacher": teacher} if teacher else {})
    names = {role: parent and public_name(parent) for role, parent in given.items()}
    return names | {"published_ancestors": {role: published_ancestor(parent) for role, parent in given.items()}}


def _published(results: Results, role: str) -> str | None:
    return results.get("published_ancestors", {}).get(role)


def _parent(results: Results, role: str) -> str:
    return parent_name(results[role], _published(results, role))


def parent_name(name: str, published: str | None) -> str:
    """Name a model by its `published` ancestor, for a reader to whom the `name` of a folder would mean nothing."""
    if published is None:
        return "an unpublished model"
    return code(name) if name.partition("@")[0] == published else f"a model made from {code(published)}"


def _facts(model: PreTrainedModel, results: Results, language: str | None, license: str | None) -> list[str]:
    labels = None
    if kind_of(type(model).__name__).pipeline_tag.endswith("classification") and model.config.num_labels > 1:
        names = [code(str(name)) for name in model.config.id2label.values()]
        more = f" and {len(names) - _LABELS_SHOWN:,} more" if len(names) > _LABELS_SHOWN else ""
        labels = ", ".join(names[:_LABELS_SHOWN]) + more
    facts = {"Labels": labels, "Language": language and _LANGUAGES.get(language, language), "Licence": license}
    if rows := results["data"].get("train_rows"):
        facts["Labelled training rows"] = f"{rows:,}"
    if speed := results.get("predictions_per_second"):
        hardware = results["hardware"]
        cores = f"{hardware['processor']} (threads: {hardware['threads']})"
        machine = cores if hardware["device"] == "cpu" else hardware["device"]
        facts["Speed"] = f"about {float(f'{speed:.2g}'):,.10g} rows a second, tokenising included, on {machine}"
    lines = [f"- **{name}:** {value}" for name, value in facts.items() if value]
    return [*lines, ""] if lines else []


def _scores(scored: Results, scores: dict[str, float], rows_of: str, chose_the_model: bool) -> list[str]:
    source = f"On {scored['rows']:,} rows of {code(rows_of)}." if "rows" in scored else f"On {code(rows_of)}."
    if chose_the_model:
        source += " These were the validation rows, so the figures may flatter it."
    columns = {"metric": {name: name for name in scores}, "value": _rounded(scores)}
    if "baseline" in scored:
        columns["95% interval"] = {name: "{:.3f} to {:.3f}".format(*ends) for name, ends in scored["interval"].items()}
        if "tfidf" in scored:
            columns["TF-IDF, from the same labels"] = _rounded(scored["tfidf"])
        columns["the best constant answer"] = _rounded(scored["baseline"])
    body = [[column.get(name, "") for column in columns.values()] for name in scores]
    rows = [list(columns), ["---"] * len(columns), *body]
    lines = ["## Scores\n", f"{source}\n", *(f"| {' | '.join(row)} |" for row in rows), ""]
    if "recall_at_1" in scores:
        lines.append(f"{scored['note']}\n")
    if scored.get("calibration_error") is not None:
        lines.append(f"The calibration error of its scores is {scored['calibration_error']:.3f}.\n")
    return lines


def _rounded(figures: dict[str, float]) -> dict[str, str]:
    return {name: f"{value:.4g}" for name, value in figures.items()}


def _origin(results: Results) -> str:
    data, base = results["data"], results.get("base_model")
    if "teacher" in results:
        start = f" from {_parent(results, 'base_model')}" if base else ""
        labels = f" and the labels of {code(data['train'])}" if data["train"] else ""
        learned = f"trained{start} on the answers of {_parent(results, 'teacher')} for {code(data['corpus'])}{labels}"
    else:
        text = f"the unlabelled text of {code(data['corpus'])} and the labels of " if "corpus" in data else ""
        start = _parent(results, "base_model") if base else "random weights"
        labels = code(data["train"]) if data["train"] else "no row, only the names of its classes,"
        learned = f"trained from {start} on {text}{labels}"
    before = f", after {seconds:,.0f} of pre-training" if (seconds := results.get("pretraining_seconds")) else ""
    work = f"{results['steps']:,} steps, {results['epochs']:.3g} epochs" if results["steps"] else "one fit of its head"
    return (
        f"{learned} by hf-pretrain's recipe {code(results['recipe'])}: {work}, "
        f"{results['seconds']:,.0f} seconds on {results['hardware']['device']}"
        f"{before}. `recipe.yaml` has every setting and `results.json` every figure."
    )


def write_unscored_card(
    folder: Path,
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerFast,
    origin: str,
    base: str | None = None,
    remarks: str = "",
    embeds: bool = False,
) -> None:
    """Write the card of weights that come with no results.

    `origin` ends the sentence "A model with n parameters, ". `base` is the Hub id of their published ancestor.
    """
    embeds = embeds or (folder / "modules.json").exists()
    limits = f"{_LIMITS} This copy was not scored, and the licence of its source applies. {remarks}"
    sections = [*usage(folder.resolve().name, model, tokenizer, None, embeds), "## Limits\n", limits.strip()]
    _write(folder, model, _metadata(folder, model, base, embeds), origin, sections)


def with_checkpoint(card: str, name: str) -> str:
    """Return the card with its example loading `name`."""
    return re.sub(r"(?m)^checkpoint = .*  # this folder, or .*$", lambda _: f"checkpoint = {name!r}", card)


def code(text: str) -> str:
    """Format a user's words as inline code, so that Markdown and HTML in them stay text."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " * (len(fence) > 1)
    return f"{fence}{gap}{printable(' '.join(text.split()))}{gap}{fence}"


def _metadata(folder: Path, model: PreTrainedModel, base: str | None, embeds: bool) -> ModelCardData:
    tags = ["hf-pretrain", family_of(model.config) or model.config.model_type]
    return ModelCardData(
        library_name="sentence-transformers" if embeds else "transformers",
        pipeline_tag=kind_of(type(model).__name__).pipeline_tag,
        tags=[*tags, "sentence-transformers", "sentence-similarity"] if embeds else tags,
        base_model=base,
        model_name=folder.resolve().name,
    )


def _write(folder: Path, model: PreTrainedModel, metadata: ModelCardData, origin: str, sections: list[str]) -> None:
    lines = [
        f"---\n{metadata.to_yaml()}\n---\n",
        f"# {code(folder.resolve().name)}\n",
        f"A `{type(model).__name__}` with {model.num_parameters():,} parameters, {origin}\n",
        *sections,
    ]
    (folder / "README.md").write_text("\n".join(lines) + "\n", "utf-8", errors="backslashreplace")
