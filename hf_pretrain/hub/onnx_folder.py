"""An ONNX export as a folder that answers alone: the graph, the tokenizer, a copy of runtime/ and a card."""

import os
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import hf_pretrain.models
import hf_pretrain.runtime
from hf_pretrain.encoding.codec import Codec
from hf_pretrain.encoding.network import Network
from hf_pretrain.encoding.sequence import EmbeddingCodec
from hf_pretrain.hub.contents import without_special_tokens
from hf_pretrain.hub.export_cards import write_onnx_card
from hf_pretrain.hub.privacy import traces_of_data
from hf_pretrain.hub.write_onnx import write_pooler
from hf_pretrain.messages import UserError
from hf_pretrain.runtime import bags, familiarity, manifest
from hf_pretrain.runtime.arguments import rows_of
from hf_pretrain.runtime.classes import softmax
from hf_pretrain.runtime.export import GRAPH, POOLER, open_export
from hf_pretrain.runtime.kinds import Logits
from hf_pretrain.runtime.manifest import Manifest
from hf_pretrain.runtime.rows import Row
from hf_pretrain.runtime.runner import Runner
from hf_pretrain.storage import FORMAT_VERSION, read_json, write_json
from hf_pretrain.tasks.settings import REMEMBERED
from hf_pretrain.training import checkpoint as checkpoints

_REQUIREMENTS = ["numpy>=2.0.2", "onnxruntime>=1.23.2", "tokenizers>=0.23.3,<1"]
_AWKWARD = (
    "The river ran past an old mill, and on to the sea.",
    "a",
    "[SEP] [PAD] the <s> [UNK] </s>",
    "  Dr. O'Brien's\tU.S.-made \n CAFÉ cafe\u0301 (3.5%) \u200b🙂 zzyzxq ",
    "他在北京踢足球。 Ünïcödé ελληνικά 한국어",
)
_LONGEST_CHECKED = 512  # tokens; attention over thousands would take minutes
_TOLERANCE = 1e-3  # of the largest output


def write_folder(network: Network[Row], folder: Path) -> None:
    """Write all that goes with the graph in `folder`, and check that the whole answers as `network` does."""
    assert network.checkpoint is not None
    checkpoints.load_config(network.checkpoint).to_json_file(folder / "config.json")
    _save_reading(network.codec, folder)
    if network.familiarity is not None:
        network.familiarity.save(folder / familiarity.FILE)
    if network.bags is not None and not network.task.takes_pairs:
        network.bags.save(folder / bags.FILE)
    if isinstance(network.codec, EmbeddingCodec):
        write_pooler(network.pooler, network.codec.config.get_text_config().hidden_size, folder / POOLER)
    copy_runtime(folder)
    segmenter = network.codec.tokenizing.facts.segmenter
    (folder / "requirements.txt").write_text("".join(f"{line}\n" for line in filter(None, [*_REQUIREMENTS, segmenter])))
    write_onnx_card(network, folder)
    seal(network, folder)
    _require_same_answers(network, open_export(folder, {}))


def copy_runtime(folder: Path) -> None:
    (folder / "runtime").mkdir()
    shared = [Path(hf_pretrain.models.__file__).with_name(name) for name in ("bigrams.py", "letters.py")]
    for source in (*Path(hf_pretrain.runtime.__file__).parent.glob("*.py"), *shared):
        shutil.copyfile(source, folder / "runtime" / source.name)


def seal(network: Network[Row], folder: Path) -> None:
    """Put the graph also where transformers.js looks for it, and write the manifest of the files as they now are."""
    (second := folder / "onnx" / GRAPH).parent.mkdir(exist_ok=True)
    second.unlink(missing_ok=True)
    try:
        os.link(folder / GRAPH, second)  # which takes no room
    except OSError:
        shutil.copyfile(folder / GRAPH, second)
    task, codec = network.task, network.codec
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != manifest.FILE)
    stored = Manifest(
        FORMAT_VERSION,
        task.kind,
        task.classes,
        task.problem_type,
        settings={name: getattr(task.settings, name) for name in REMEMBERED} | {"max_length": codec.max_length},
        most_tokens=codec.most_tokens,
        prompt=getattr(codec, "prompt", None),
        tokenizer=asdict(codec.tokenizing.facts),
        parameters=network.parameters,
        traces=traces_of_data(network.model, codec.tokenizer),
        checksums={path.relative_to(folder).as_posix(): manifest.checksum(path) for path in files},
    )
    write_json(folder / manifest.FILE, asdict(stored))


def _require_same_answers(network: Network[Any], export: Runner[Any]) -> None:
    length = min(network.codec.max_length, _LONGEST_CHECKED)
    texts = [*_AWKWARD, " ".join((_AWKWARD[0].split() * length)[: length + 8])]
    seconds = texts[1:] + texts[:1] if network.task.takes_pairs else None
    outputs = []
    for model in (network, export):
        rows, _ = rows_of(texts, seconds, model.task, model.segment)
        run = model.run if model.familiarity is None else model.run_with_vectors
        outputs.append(_numbers(run(rows)[0]))
    expected, found = outputs
    gap = np.abs(expected - found).max() if expected.shape == found.shape else np.inf
    if not gap <= _TOLERANCE * max(np.abs(expected).max(), 1):
        raise UserError(f"The export would not answer as the checkpoint does: its outputs differ by {gap:.2g}.")


def _numbers(logits: Logits) -> np.ndarray:
    """Flatten what any task decodes. A window's logits become probabilities, since some are masked."""
    if isinstance(logits, np.ndarray):
        return logits.ravel()
    if hasattr(logits, "offsets"):
        return softmax(logits.logits, axis=0).ravel()
    return np.concatenate(list(map(_numbers, logits)))


def _save_reading(codec: Codec[Row], folder: Path) -> None:
    """Save beside a graph all that makes its inputs what they are in `load`, also for `tokenizers` alone."""
    checkpoints.save_tokenizer(codec.tokenizer, folder, codec.max_length, codec.split_special_tokens)
    if codec.split_special_tokens:
        write_json(folder / "tokenizer.json", without_special_tokens(read_json(folder / "tokenizer.json") or {}))
    if isinstance(codec, EmbeddingCodec) and codec.encoder is not None:
        codec.encoder.copy_files(folder)
