"""The model card of a run, written from its results."""

import re
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCardData
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.models.base import HfpPreTrainedModel

# By the end of the model's class name: the Hub's task, the Auto class, and the output that the example shows.
_USES = {
    "ForSequenceClassification": ("text-classification", "AutoModelForSequenceClassification", "logits"),
    "ForTokenClassification": ("token-classification", "AutoModelForTokenClassification", "logits"),
    "ForQuestionAnswering": ("question-answering", "AutoModelForQuestionAnswering", "start_logits"),
    "ForCausalLM": ("text-generation", "AutoModelForCausalLM", "logits"),
    "BertForPreTraining": ("fill-mask", "AutoModelForMaskedLM", "logits"),
    "ForMaskedLM": ("fill-mask", "AutoModelForMaskedLM", "logits"),
    "": ("feature-extraction", "AutoModel", "last_hidden_state"),
}


def write_card(folder: Path, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, results: dict[str, Any]) -> None:
    name = folder.resolve().name
    task, auto_class, output = next(use for end, use in _USES.items() if type(model).__name__.endswith(end))
    scores = {metric: value for metric, value in results["metrics"].items() if isinstance(value, float)}
    data, base = results["data"], results.get("base_model")
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag=task,
        tags=["hf-pretrain", model.config.model_type.removeprefix("hfp_")],
        base_model=base if base and "/" in base else None,  # a folder's name means nothing on the Hub
        model_name=name,
        eval_results=[
            EvalResult(task, "custom", data["valid"], metric, round(value, 4)) for metric, value in scores.items()
        ]
        or None,
    )
    ours = isinstance(model, HfpPreTrainedModel)
    texts = '"Who wrote it?", "Ada wrote it."' if task == "question-answering" else '"a river bank"'
    start = f"from {_code(base)}" if base else "from random weights"
    lines = [
        f"---\n{metadata.to_yaml()}\n---\n",
        f"# {_code(name)}\n",
        f"A `{type(model).__name__}` with {results['parameters']:,} parameters, trained {start} on "
        f"{_code(data['train'])} by hf-pretrain's recipe {_code(results['recipe'])}: {results['steps']:,} steps, "
        f"{results['epochs']:.3g} passes, {results['seconds']:,.0f} seconds on {results['hardware']['device']}. "
        "`recipe.yaml` has every setting and `results.json` every figure.\n",
        "## Use\n",
        "```python",
        f"from transformers import {auto_class}, AutoTokenizer\n",
        f"checkpoint = {name!r}  # this folder, or its id on the Hub",
        f"tokenizer = AutoTokenizer.from_pretrained(checkpoint{', trust_remote_code=True' * ours})",
        f"model = {auto_class}.from_pretrained(checkpoint{', trust_remote_code=True' * ours})",
        f'print(model(**tokenizer({texts}, return_tensors="pt")).{output}.shape)',
        "```\n",
    ]
    if ours:
        lines.append("After `import hf_pretrain`, `trust_remote_code` is not needed.\n")
    if segmenter := tokenizer.init_kwargs.get("segmenter"):
        lines.append(
            f"Chinese was segmented with {segmenter}, which `AutoTokenizer` does not do. Segment it first: "
            f'`" ".join({segmenter}.cut(text))`.\n'
        )
    if scores:
        rows = [f"| {metric} | {value:.4g} |" for metric, value in scores.items()]
        lines += ["## Scores\n", f"On {_code(data['valid'])}.\n", "| metric | value |", "|---|---|", *rows, ""]
    lines += [
        "## Limits\n",
        "The model knows only the text that it was trained on, and carries that text's biases and errors. "
        + ("The scores come from one run and one held-out set." if scores else "It was not scored on held-out data."),
    ]
    (folder / "README.md").write_text("\n".join(lines) + "\n", "utf-8")


def _code(text: str) -> str:
    """A user's words as inline code, so that Markdown and HTML in them stay text."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " * (len(fence) > 1)
    return f"{fence}{gap}{' '.join(text.split())}{gap}{fence}"
