"""A teacher's answers for a corpus. Each shard is computed once and cached, under a hash of all that decides it."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Generic

import numpy as np
import torch

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.distillation.corpus import TransferSet, digest_of
from hf_pretrain.distillation.distillers import Answers
from hf_pretrain.distillation.plan import ANSWERS, Plan
from hf_pretrain.encoding.network import Network
from hf_pretrain.encoding.sequence import EmbeddingCodec
from hf_pretrain.messages import UserError, log
from hf_pretrain.text import tokenizer
from hf_pretrain.text.cache import cached, digest
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.output import OutputFolder
from hf_pretrain.training.progress import StatusLine

_FILE = "answers.npz"


class TeacherCache(Generic[Row]):
    def __init__(
        self,
        teacher: Network[Row],
        ask: Callable[[Network[Row], list[Row]], Answers | np.ndarray],
        half_precision: bool,
    ) -> None:
        self.teacher = teacher
        self.ask = ask
        self.half_precision = half_precision
        self.fingerprint = digest(_fingerprint(teacher), half_precision)

    def __call__(self, rows: list[Row]) -> Answers:
        folder = cached("answers", (self.fingerprint, digest_of(rows)), lambda scratch: self._answer(rows, scratch))
        with np.load(folder / _FILE) as stored:
            return np.split(stored["values"], stored["ends"][:-1])

    def _answer(self, rows: list[Row], folder: Path) -> None:
        with torch.autocast(self.teacher.model.device.type, torch.bfloat16, self.half_precision):
            answers = self.ask(self.teacher, rows)
        values = np.concatenate(answers)
        if not np.isfinite(values).all():
            raise UserError("The teacher's answers are not all finite numbers. Check its weights with `predict`.")
        np.savez(folder / _FILE, values=values, ends=np.cumsum([len(answer) for answer in answers]))

    def answer_all(self, corpus: TransferSet, plan: Plan, arguments: RunArguments, folder: OutputFolder) -> int:
        """Fill the cache as far as the plan's time allows, and return how many rows the student is to learn from."""
        if recorded := folder.recorded(ANSWERS):  # later stages have begun on these
            return recorded["rows"]
        answered = {"rows": self._answer_within(plan.minutes(ANSWERS), corpus, arguments)}
        folder.defaults(ANSWERS, answered)
        folder.begin()  # which records them
        return answered["rows"]

    def _answer_within(self, minutes: float | None, corpus: TransferSet, arguments: RunArguments) -> int:
        crops = f", and {len(corpus.crops):,} excerpts of them as more examples" if corpus.crops else ""
        log.info(f"The teacher answers {corpus.rows:,} rows of {corpus.name}{crops}.")
        total = corpus.rows + len(corpus.crops)
        done, start = 0, time.monotonic()
        with StatusLine(shown=not arguments.disable_tqdm) as status:
            for rows in corpus.shards():
                self(rows)
                done += len(rows)
                seconds = max(time.monotonic() - start, 1e-9)
                progress = max(done / total, seconds / (60 * minutes) if minutes else 0)
                if progress >= 1:
                    break
                status.show(progress, seconds, f"{done / seconds:,.0f} rows/s")
        if done < corpus.rows:
            log.warning(f"training.max_minutes left time for the first {done:,} of the {corpus.rows:,} rows.")
        return done


def _fingerprint(network: Network) -> str:
    """Hash the model as it is loaded, since a Hub id can come to stand for other weights."""
    weights = hashlib.sha256()
    for tensor in network.model.state_dict().values():
        weights.update(tensor.cpu().contiguous().numpy().data)
    codec = network.codec
    config = network.model.config.to_diff_dict()
    reading = asdict(codec.settings) | {"max_length": codec.max_length}
    if isinstance(codec, EmbeddingCodec):  # a sentence encoder keeps these outside its config
        reading["encoder"] = codec.encoder and asdict(codec.encoder) | {"files": None, "dense_weights": None}
        for tensor in network.pooler.state_dict().values():
            weights.update(tensor.float().cpu().numpy().data)
    return digest(weights.hexdigest(), config, tokenizer.fingerprint(codec.tokenizer), reading)
