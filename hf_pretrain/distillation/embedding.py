"""`distill embedding`: the student's mean vector learns to point where the teacher's sentence vector does.

loss = 1 - cos(mean of the student's vectors, the teacher's vector on its principal components)
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import partial
from itertools import chain, islice

import numpy as np
import torch.nn.functional as F
from scipy.stats import spearmanr
from sklearn.preprocessing import normalize
from torch import Tensor, nn
from transformers import PreTrainedModel, set_seed

from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.data.readers.texts import read_texts
from hf_pretrain.data.sources import Source, find_parts
from hf_pretrain.data.splitting import sample
from hf_pretrain.distillation import family
from hf_pretrain.distillation.answers import TeacherCache
from hf_pretrain.distillation.corpus import TransferSet, as_text, digest_of
from hf_pretrain.distillation.plan import WRITES, Plan
from hf_pretrain.distillation.store import ExampleStore
from hf_pretrain.distillation.teacher import open_teacher
from hf_pretrain.encoding.kinds import task_of
from hf_pretrain.encoding.network import Network
from hf_pretrain.encoding.sentence_encoders import read_pooling
from hf_pretrain.encoding.sequence import EmbeddingCodec
from hf_pretrain.finetuning.defaults import epochs_for_steps, width_factor
from hf_pretrain.finetuning.sources import source_name
from hf_pretrain.finetuning.splits import data_seed
from hf_pretrain.inference.report import describe
from hf_pretrain.messages import UserError, log
from hf_pretrain.models.base import real_tokens
from hf_pretrain.models.head_readers import pool
from hf_pretrain.models.layer_word_table import WordTableConfig
from hf_pretrain.runtime.inputs import Counts, Features
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.tasks.task import Results
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import build_arguments, resolved_training
from hf_pretrain.training.batches import ShuffledBatches, pad
from hf_pretrain.training.card import parents
from hf_pretrain.training.method import Method, Step
from hf_pretrain.training.output import OutputFolder
from hf_pretrain.training.recipe import EMBEDDING
from hf_pretrain.training.sentence_modules import SentenceEncoder, set_up_for_sentences, write_modules
from hf_pretrain.training.trainer import RunTrainer
from hf_pretrain.training.word_vectors import principal_components

_SHARDS_TO_PROJECT_BY = 40
_SCORED_ROWS = 2000
_NEIGHBORS = 10
_STEPS, _MOST_EPOCHS = 2200, 10


class CosineLoss(Method):
    def count_labels(self, model: PreTrainedModel, inputs: Mapping[str, Tensor]) -> None:
        return None

    def loss(self, model: nn.Module, inputs: Mapping[str, Tensor], step: Step) -> Tensor:
        states = model(**{name: values for name, values in inputs.items() if name != "labels"}).last_hidden_state
        vectors = pool(states.float(), real_tokens(inputs["input_ids"], inputs.get("attention_mask")), "mean")
        return 1 - F.cosine_similarity(vectors, inputs["labels"]).mean()


def distill_embedding(plan: Plan, sources: dict[str, Source], corpus: Source | None, overwrite: bool) -> Results:
    """Teach a student its teacher's vectors. `sources` need no labels. Without a `corpus`, they stand for it."""
    if task_of(checkpoints.load_config(plan.teacher)) is not None:
        raise UserError(f"The teacher {plan.teacher} has a task's head. For `embedding`, give a sentence encoder.")
    if read_pooling(plan.teacher) is None:
        log.warning(f"{plan.teacher} is no sentence encoder, so the mean of its tokens' vectors stands for a text.")
    sources = dict(sources)
    train = sources.pop("train", None)
    if (train is None) == (corpus is None):
        raise UserError("An embedding learns from text alone. Give it as --corpus, and no --train.")
    parts = find_parts(train if corpus is None else corpus, one_line_each=True)  # type: ignore[arg-type]
    scored = {name: [row for row in _read(plan, source) if row.text] for name, source in sources.items()}
    texts = TransferSet(source_name(parts), lambda: _read(plan, parts), chain(*scored.values()), "valid" not in scored)
    identity = plan.identity() | {"--corpus": texts.fingerprint}
    identity |= {f"rows.{name}": digest_of(rows) for name, rows in scored.items()}
    names = {"valid": f"a held-out part of {texts.name}"} | {name: source_name(each) for name, each in sources.items()}
    with OutputFolder(plan.output, identity, overwrite, plan.reads, WRITES) as folder:
        return folder.finished() or _run(plan, texts, {"valid": texts.held_out} | scored, names, folder)


def _read(plan: Plan, source: Source) -> Iterator[TextExample]:
    return read_texts(source, plan.data.reading, label="class", pair=False, labelled=False)


def _vectors(network: Network[TextExample], rows: list[TextExample]) -> np.ndarray:
    """Return the rows' vectors [rows, width], at unit length."""
    return normalize(network.logits(rows))


def _run(
    plan: Plan, corpus: TransferSet, scored: dict[str, list[TextExample]], names: dict[str, str], folder: OutputFolder
) -> Results:
    arguments = build_arguments(plan.student_training(), plan.output)
    folder.begin()
    teacher = open_teacher(plan, plan.teacher, plan.data)
    of_teacher = TeacherCache(teacher, _vectors, arguments.bf16)
    answered = of_teacher.answer_all(corpus, plan, arguments, folder)
    backbone = plan.student
    if plan.family:
        backbone = family.with_vectors_of(teacher, plan, as_text(islice(corpus, answered)), arguments)

    log.info("\nTraining the student.")
    set_seed(arguments.seed)
    model = checkpoints.load_model("AutoModel", backbone)
    codec = EmbeddingCodec(
        plan.data, checkpoints.load_tokenizer(backbone), model.config, SentenceEncoder(normalize=True)
    )
    first = [vector for rows in islice(corpus.shards(answered), _SHARDS_TO_PROJECT_BY) for vector in of_teacher(rows)]
    project = principal_components(np.stack(first), model.config.get_text_config().hidden_size)
    counts = Counts()

    def encoded() -> Iterator[Features]:
        nonlocal counts
        for rows in corpus.shards(answered):
            inputs, _ = codec.first_windows(rows)
            counts = counts.plus(inputs.counts)
            for item, target in zip(inputs.features, project(np.stack(of_teacher(rows))), strict=True):
                yield item | {"labels": target}

    examples = ExampleStore(encoded(), folder.path)
    counts.warn("training inputs")

    rate = 1e-2 if isinstance(model.config, WordTableConfig) else 1e-3 * width_factor(model.config)
    today = {"learning_rate": rate, "warmup_steps": 0.1, "per_device_train_batch_size": 64}
    if plan.training.get("max_steps", -1) < 0:
        today["num_train_epochs"] = float(epochs_for_steps(_STEPS, _MOST_EPOCHS, today | plan.training, len(examples)))
    training = folder.defaults("training", today) | plan.student_training()
    arguments = build_arguments(training, folder.path)
    batch_size, seed = arguments.per_device_train_batch_size, data_seed(plan.training)
    batches = ShuffledBatches(
        examples, partial(pad, pad_token_id=model.config.pad_token_id), batch_size, seed, examples.lengths
    )
    trainer = RunTrainer(model, codec.tokenizer, arguments, batches, CosineLoss(), None, plan.callbacks)
    set_up_for_sentences(codec.tokenizer, codec.max_length)
    facts = folder.train(trainer)

    student = Network(Embedding(plan.data, []), codec, model)
    results = _scores(teacher, student, scored["valid"], seed)
    if "test" in scored:
        results["test"] = _scores(teacher, student, scored["test"], seed)
    timed = scored["valid"] or next(corpus.shards())
    results |= {
        "recipe": plan.recipe.name,
        **parents(None if plan.family else plan.student, plan.teacher),
        "data": names | corpus.describe(answered) | {"train": None, "train_truncated": counts.truncated},
        "models": [describe("teacher", teacher, {"metrics": {}}, timed), describe("student", student, results, timed)],
        **facts,
    }
    resolved = {"data": asdict(plan.data) | {"task": EMBEDDING}, "training": resolved_training(arguments, training)}
    recipe = plan.as_given(plan.recipe.sections | resolved)
    write_modules(plan.output, model.config.get_text_config().hidden_size)
    return folder.finish(model, codec.tokenizer, arguments, recipe, results)


def _scores(teacher: Network, student: Network, rows: list[TextExample], seed: int) -> Results:
    """Measure how far the student orders these texts by likeness as the teacher does."""
    rows = sample(rows, _SCORED_ROWS, seed)
    if len(rows) <= _NEIGHBORS:
        return {"metrics": {}}
    cosines = [vectors @ vectors.T for vectors in (_vectors(teacher, rows), _vectors(student, rows))]
    for matrix in cosines:
        np.fill_diagonal(matrix, -np.inf)
    nearest = cosines[0].argmax(1, keepdims=True)
    ranks = (cosines[1] > np.take_along_axis(cosines[1], nearest, 1)).sum(1)  # that the student gives it, from 0
    pairs = np.triu_indices(len(rows), 1)
    metrics = {
        f"recall_at_{_NEIGHBORS}": float(np.mean(ranks < _NEIGHBORS)),
        "spearmanr": float(spearmanr(cosines[0][pairs], cosines[1][pairs]).statistic),
    }
    note = "Recall is of the text that the teacher finds nearest, and the correlation is with its cosines."
    return {"metrics": metrics, "rows": len(rows), "note": note}
