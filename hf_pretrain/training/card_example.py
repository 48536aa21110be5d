"""The example on a model's card. Its texts are invented, so it gives no data away."""

from typing import NamedTuple

from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.models.base import HfpPreTrainedModel
from hf_pretrain.models.shipping import oldest_version
from hf_pretrain.training.model_kinds import kind_of


class _Texts(NamedTuple):
    single: str
    second: str
    passage: str
    question: str
    opening: str


_ENGLISH = _Texts(
    single="The parcel came on time, and I am pleased with it.",
    second="The parcel was late.",
    passage="Ada wrote the program in London.",
    question="Who wrote it?",
    opening="The river runs into the",
)
_CHINESE = _Texts(
    single="包裹准时到了，我很满意。",
    second="包裹来晚了。",
    passage="鲁迅在北京写了这本书。",
    question="谁写了这本书？",
    opening="这条河流入大",
)


def usage(
    name: str, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, language: str | None, embeds: bool
) -> list[str]:
    """Return the card's section on use. A model that `embeds` whole texts is shown with sentence-transformers."""
    ours = isinstance(model, HfpPreTrainedModel)
    trust = ", trust_remote_code=True" if ours else ""
    texts = _CHINESE if language == "zh" else _ENGLISH
    if embeds:
        library, imported = "sentence_transformers", "SentenceTransformer"
        code = [
            f"model = SentenceTransformer(checkpoint{trust})",
            f'vectors = model.encode(["{texts.single}", "{texts.second}"])',
            "print(model.similarity(vectors, vectors))",
        ]
    else:
        library, (imported, code) = "transformers", _example(model, tokenizer, texts, trust)
    checkpoint = f"checkpoint = {name!r}  # this folder, or its id on the Hub"
    lines = ["## Use\n", "```python", f"from {library} import {imported}\n", checkpoint, *code, "```\n"]
    if ours:
        needs = f"This needs transformers {oldest_version()} or later."
        lines.append(f"{needs} After `import hf_pretrain`, `trust_remote_code` is not needed.\n")
    if segmenter := tokenizer.init_kwargs.get("segmenter"):
        lines.append(
            f"Chinese was segmented with {segmenter}, which `AutoTokenizer` does not do. Segment it first: "
            f'`" ".join({segmenter}.cut(text))`.\n'
        )
    return lines


def _example(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, texts: _Texts, trust: str
) -> tuple[str, list[str]]:
    """Return the names that the example imports from transformers, and its lines."""
    kind = kind_of(type(model).__name__)
    if call := _pipeline_call(kind.pipeline_tag, model, tokenizer, texts):
        return "pipeline", [f'model = pipeline("{kind.pipeline_tag}", checkpoint{trust})', f"print(model({call}))"]
    lines = [
        f"tokenizer = AutoTokenizer.from_pretrained(checkpoint{trust})",
        f"model = {kind.auto_class}.from_pretrained(checkpoint{trust})",
    ]
    if kind.pipeline_tag == "question-answering":  # for which transformers has no pipeline
        lines += [
            f'inputs = tokenizer("{texts.question}", "{texts.passage}", return_tensors="pt")',
            "output = model(**inputs)",
            "start = output.start_logits[0].argmax()",
            "end = start + output.end_logits[0, start:].argmax()",
            'print("Answer:", tokenizer.decode(inputs["input_ids"][0, start : end + 1]))',
        ]
    else:
        lines.append(f'print(model(**tokenizer("{texts.passage}", return_tensors="pt")).{kind.output}.shape)')
    return f"{kind.auto_class}, AutoTokenizer", lines


def _pipeline_call(tag: str, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, texts: _Texts) -> str | None:
    config = model.config
    if tag == "text-classification":
        is_paired = getattr(config, "hfp_data", {}).get("pair")
        call = f'{{"text": "{texts.single}", "text_pair": "{texts.second}"}}' if is_paired else f'"{texts.single}"'
        return f"{call}, top_k=3" if config.problem_type == "multi_label_classification" else call
    if tag == "token-classification":
        has_entities = any(str(label).startswith("B-") for label in config.id2label.values())
        return f'"{texts.passage}"' + (', aggregation_strategy="first"' if has_entities else "")
    if tag == "text-generation":
        return f'"{texts.opening}", max_new_tokens=10'
    if tag == "fill-mask" and tokenizer.mask_token:
        return repr(f"{texts.opening} {tokenizer.mask_token}.")
    return None
