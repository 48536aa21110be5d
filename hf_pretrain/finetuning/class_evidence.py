"""What a sentence encoder reads beside the labelled rows: the classes' names and a corpus, where they fit the rows."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from scipy import stats

from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.data.splitting import sample
from hf_pretrain.encoding.vector_cache import cached_vectors
from hf_pretrain.finetuning.convex import Block, LinearFit
from hf_pretrain.finetuning.corpus_shape import NEIGHBOURS, PROBES, has_neighbours_for
from hf_pretrain.finetuning.landmark_fitting import LEAST_LABELS, LandmarkFitter
from hf_pretrain.messages import log
from hf_pretrain.models.layer_landmarks import LandmarkPath
from hf_pretrain.runtime import chinese
from hf_pretrain.runtime.familiarity import directions
from hf_pretrain.training.checkpoint import Checkpoint

_CHARACTERS, _CHARACTERS_A_TEXT = 1_500_000, 1000  # of the corpus that the encoder reads
# The AUC from which names pay is the first less the second over the root of their number: each must beat more rivals.
_AUC_AMONG_MANY, _ALLOWANCE_FOR_FEW = 0.85, 0.6


def name_as_text(name: str) -> str:
    """Return the words of a class's name, or nothing for a name such as `3`, `B` or `LABEL_1`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_./:-]+", " ", name.removeprefix("__label__")).split()
    rest = re.sub(r"(?i)\b(label|class|category|cluster|topic|intent)(?=\b|\d)|[\W\d]", "", " ".join(words))
    return " ".join(words) if len(rest) > 1 or re.search(f"[{chinese.HAN}]", rest) else ""


def names_fit_rows(names: np.ndarray, rows: np.ndarray, targets: np.ndarray) -> bool:
    """Tell whether names lie nearer to their own rows than to others, as words do and codes do not.

    Args:
        names: [names, width], their vectors.
        rows: [rows, width].
        targets: [rows, names], with a 1 at each row's name, if it has one.
    """
    own, others = targets.sum(0), len(rows) - targets.sum(0)
    judged = (own > 0) & (others > 0)
    if own[judged].sum() < LEAST_LABELS:
        return True
    ranks = stats.rankdata(directions(rows - rows.mean(0)) @ names.T, axis=0)
    wins = (ranks * targets).sum(0) - own * (own + 1) / 2  # of a name's own rows over others: Mann and Whitney's U
    auc = (wins[judged] / (own * others)[judged]).mean()  # by class, or a large `other` would outvote every good name
    return bool(auc >= _AUC_AMONG_MANY - _ALLOWANCE_FOR_FEW / judged.sum() ** 0.5)


class ClassEvidence:
    """The names of a task's classes and its unlabelled texts, as one sentence encoder sees them.

    Args:
        encoder: The checkpoint whose vectors the head reads.
        classes: The names, in the order of the head's outputs.
        descriptions: Of those classes that have one.
        corpus: An even sample of the unlabelled texts, which may be empty.
        rows: All of the labelled rows, which may be none. Only their texts are read here.
        lacking: The classes that have no row, and so nothing but their names.
    """

    def __init__(
        self,
        encoder: Checkpoint,
        classes: Sequence[str],
        descriptions: Mapping[str, str],
        corpus: list[TextExample],
        rows: list[TextExample],
        lacking: Collection[str] = (),
    ) -> None:
        self.encoder, self.classes, self.rows = encoder, classes, rows
        self.names = [": ".join(filter(None, [name_as_text(name), descriptions.get(name)])) for name in classes]
        self._has_no_row = np.array([name in lacking for name in classes])
        self._fitters: dict[bool, LandmarkFitter] = {}  # by whether they use the names of the classes with rows
        texts = [row.text[:_CHARACTERS_A_TEXT] for row in corpus]
        self._offered = texts[: np.cumsum(list(map(len, texts))).searchsorted(_CHARACTERS)]

    @cached_property
    def texts(self) -> list[str]:
        """Those of the corpus that it learns from: none if they are too few, or are of another domain than the rows."""
        if len(self._offered) <= NEIGHBOURS:
            return []
        if len(self.rows) >= LEAST_LABELS:
            rows = cached_vectors(self.encoder, [row.text for row in sample(self.rows, PROBES, seed=0)])
            if not has_neighbours_for(torch.from_numpy(self._vectors), torch.from_numpy(rows)):
                log.warning("--corpus is not used: its texts are unlike the labelled rows. Label some of its own.")
                return []
        return self._offered

    @property
    def name_rows(self) -> list[TextExample]:
        """The names as labelled rows, which stand in where there are no others."""
        return [
            TextExample(text, None, name, "--classes", None)
            for text, name in zip(self.names, self.classes, strict=True)
        ]

    @cached_property
    def _name_vectors(self) -> np.ndarray:
        """[classes, width], those of names that say nothing included."""
        return cached_vectors(self.encoder, [text or name for text, name in zip(self.names, self.classes, strict=True)])

    @cached_property
    def _vectors(self) -> np.ndarray:
        log.info(f"Reading {len(self._offered):,} unlabelled texts with the encoder.")
        return cached_vectors(self.encoder, self._offered)

    def fit(self, blocks: list[Block], vectors: np.ndarray, targets: np.ndarray) -> tuple[LinearFit, LandmarkPath]:
        """Fit a head as `LandmarkFitter.fit` does, with the names only if these rows bear them out."""
        names, is_named = self._name_vectors, np.array(list(map(bool, self.names)))
        do_fit = names_fit_rows((names - names.mean(0))[is_named], vectors, targets[:, is_named])
        if not do_fit:
            log.info("What the classes are called says little of their rows, and is not used. --classes can say more.")
        if do_fit not in self._fitters:
            texts = self._vectors if self.texts else names[:0]
            self._fitters[do_fit] = LandmarkFitter(names, is_named & (do_fit | self._has_no_row), texts)
        return self._fitters[do_fit].fit(blocks, vectors, targets)
