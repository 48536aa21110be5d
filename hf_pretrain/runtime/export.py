"""The folder of `export --format onnx`, opened to answer."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from . import bags, familiarity, manifest
from .bags import Bags
from .cores import default_threads
from .familiarity import Familiarity
from .feeder import Feeder
from .feeder_questions import QuestionFeeder
from .feeder_sequence import SequenceFeeder, VectorFeeder
from .feeder_tags import TagFeeder
from .graph import Graph
from .inputs import Features
from .kinds import Answers, ClassAnswers, NumberAnswers, SpanAnswers, TagAnswers, VectorAnswers
from .manifest import Manifest
from .messages import UserError, require_count
from .rows import Row
from .runner import Runner
from .settings import AnswerSettings
from .tokenizing import TokenizerFacts, Tokenizing

GRAPH, POOLER = "model.onnx", "pooler.onnx"
TEXT_VECTOR = "text_vector"  # the output by which a classifier abstains

_FEEDERS: dict[type[Answers[Any]], type[Feeder[Any]]] = {
    ClassAnswers: SequenceFeeder,
    NumberAnswers: SequenceFeeder,
    VectorAnswers: VectorFeeder,
    TagAnswers: TagFeeder,
    SpanAnswers: QuestionFeeder,
}
_SETTINGS = {  # that a caller may change, with their types
    **dict.fromkeys(["training.threads", "data.max_length", "data.stride", "data.max_answer_length"], int),
    **dict.fromkeys(["training.use_cpu", "data.windows", "data.no_answer", "data.well_formed"], bool),
}


@dataclass
class Export(Runner[Row]):
    task: Answers[Row]
    codec: Feeder[Row]
    graph: Graph
    pooler: Graph | None = None  # from the tokens' vectors to the text's, for a model with no task head
    checkpoint: Path | None = None
    familiarity: Familiarity | None = None
    bags: Bags | None = None
    in_use = nullcontext  # threads need not take turns

    @property
    def tokens_in_a_batch(self) -> int:
        return 1024  # with more, an LSTM's gates leave the cache

    def forward(self, batch: Features, pooled: np.ndarray | None, with_vectors: bool) -> np.ndarray:
        if with_vectors:
            return np.hstack(self.graph(batch, "logits", TEXT_VECTOR))
        if self.pooler is not None and pooled is not None:
            [states] = self.graph(batch, "last_hidden_state")
            return self.pooler({"last_hidden_state": states, "pooled": pooled}, "embedding")[0]
        if isinstance(self.task, SpanAnswers):
            return np.stack(self.graph(batch, "start_logits", "end_logits"), -1)
        return self.graph(batch, "logits")[0]


def open_export(folder: Path, settings: Mapping[str, object]) -> Export[Any]:
    if not isinstance(settings, Mapping):
        raise UserError('settings must be a dictionary, such as {"data.max_length": 128}.')
    for key, value in settings.items():
        if key not in _SETTINGS:
            raise UserError(f"An export takes no setting {key}. Choose from {', '.join(_SETTINGS)}.")
        if type(value) is not _SETTINGS[key]:
            raise UserError(f"{key} must be {'a whole number' if _SETTINGS[key] is int else 'True or False'}.")
    threads = require_count("training.threads", settings.get("training.threads", default_threads()))
    given = {key.removeprefix("data."): value for key, value in settings.items()}
    return read_export(folder, Manifest.read(folder), given, threads)


def read_export(folder: Path, stored: Manifest, given: Mapping[str, Any], threads: int) -> Export[Any]:
    """Open an export under further `data` settings. Those `given` that bear on no answer are passed over."""
    folder = folder.resolve()
    saved = stored.checked(folder, "tokenizer.json").read_text("utf-8")
    try:
        values = {name: value for name, value in (stored.settings | dict(given)).items() if value is not None}
        settings = AnswerSettings(**{each.name: values.get(each.name, each.default) for each in fields(AnswerSettings)})
        [answers] = [each for each in _FEEDERS if each.kind == stored.kind]
        tokenizing = Tokenizing(saved, TokenizerFacts(**stored.tokenizer))
        if (max_length := settings.max_length or stored.settings["max_length"]) > stored.most_tokens:
            raise UserError(f"This model reads at most {stored.most_tokens} tokens. Lower data.max_length.")
        task = answers(settings, stored.classes, stored.problem_type)
    except UserError:
        raise
    except (ValueError, KeyError, TypeError):
        raise manifest.damaged(folder / manifest.FILE) from None
    export = Export(
        task, _FEEDERS[answers](settings, tokenizing, max_length), Graph(stored.checked(folder, GRAPH), threads)
    )
    export.checkpoint = folder
    if isinstance(export.codec, VectorFeeder):
        export.codec.prompt, export.pooler = stored.prompt, Graph(stored.checked(folder, POOLER), threads=1)
    if familiarity.FILE in stored.checksums:
        export.familiarity = Familiarity.load(stored.checked(folder, familiarity.FILE))
    if bags.FILE in stored.checksums:
        export.bags = Bags.load(stored.checked(folder, bags.FILE))
    else:
        export.graph.open()  # which otherwise waits for a pair of texts, if one ever comes
    return export
