"""The README of an ONNX or model2vec export, which is also its card on the Hub."""

from pathlib import Path

import yaml
from huggingface_hub import ModelCard

from hf_pretrain.encoding.network import Network
from hf_pretrain.runtime.rows import Row
from hf_pretrain.training.checkpoint import Checkpoint, file_of
from hf_pretrain.training.model_kinds import kind_of

_INHERITED = ("license", "license_name", "license_link", "language", "datasets")
_TEXT = """# A model that answers alone

hf-pretrain exported it to ONNX. It needs Python 3.11 or later, and no torch: `pip install -r requirements.txt`.
Then, in this folder or with it on `sys.path`:

```python
import runtime

model = runtime.load(".")
print(model({arguments}))
```

A list gives a list of results, and threads may share the model. `hf_pretrain.load` and `hf-pretrain predict` take this
folder too, and run none of its code.
"""
_MODEL2VEC = """# Static sentence vectors

hf-pretrain exported them. They load in model2vec, in its Rust port, and as `SentenceTransformer(".")`. In this folder:

```python
from model2vec import StaticModel

print(StaticModel.from_pretrained(".").encode(["Ada wrote it."]))
```
"""
_JAVASCRIPT = """
## JavaScript

After `npm install @huggingface/transformers`, this reads the first {length} tokens of a text:

```js
import {{ AutoModel, AutoTokenizer }} from "@huggingface/transformers";

const folder = process.cwd();
const tokenizer = await AutoTokenizer.from_pretrained(folder);
const model = await AutoModel.from_pretrained(folder, {{ dtype: "fp32" }});
const {{ logits }} = await model(tokenizer("a fine film", {{ truncation: true }}));
console.log(model.config.id2label[logits.data.indexOf(Math.max(...logits.data))]);
```
"""


def write_onnx_card(network: Network[Row], folder: Path) -> None:
    task, facts = network.task, network.codec.tokenizing.facts
    tag = "feature-extraction" if task.kind == "vector" else kind_of(type(network.model).__name__).pipeline_tag
    arguments = '"Who wrote it?", "Ada wrote it."' if task.takes_pairs else '"Ada wrote it."'
    text = _TEXT.format(arguments=arguments)
    is_plain = not (task.takes_pairs or facts.characters or facts.segmenter)
    if task.kind == "classes" and task.problem_type == "single_label_classification" and is_plain:
        text += _JAVASCRIPT.format(length=network.codec.max_length)
    assert network.checkpoint is not None
    _write(network.checkpoint, folder, text, pipeline_tag=tag, tags=["hf-pretrain", "onnx"])


def write_model2vec_card(checkpoint: Checkpoint, folder: Path) -> None:
    tags = ["hf-pretrain", "sentence-transformers"]
    _write(checkpoint, folder, _MODEL2VEC, library_name="model2vec", pipeline_tag="feature-extraction", tags=tags)


def _write(checkpoint: Checkpoint, folder: Path, text: str, **own: object) -> None:
    metadata = yaml.safe_dump(_inherited(checkpoint) | own, allow_unicode=True)
    (folder / "README.md").write_text(f"---\n{metadata}---\n\n{text}", "utf-8")


def _inherited(checkpoint: Checkpoint) -> dict[str, object]:
    """Return what the checkpoint's card says that holds for its export too."""
    if (path := file_of(checkpoint, "README.md")) is None:
        return {}
    try:
        stored = ModelCard.load(path, ignore_metadata_errors=True).data.to_dict()
    except (ValueError, TypeError, yaml.YAMLError):  # a user's own README need not be a card
        return {}
    return {name: stored[name] for name in _INHERITED if name in stored}
