"""Tasks on a whole text or a pair of texts: classes, several labels at once, a number, or just a vector."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit, softmax
from transformers import BatchEncoding, PreTrainedModel

from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError, log
from hf_pretrain.models.heads import pool
from hf_pretrain.tasks.glue import GLUE
from hf_pretrain.tasks.labels import learn_classes
from hf_pretrain.tasks.readers import TextExample, read_texts
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.task import Features, Prediction, Predictor, Task


class TextPredictor(Predictor[TextExample]):
    label_kind: ClassVar[Literal["class", "number"]] = "class"

    def read(self, source: Source, labelled: bool) -> Iterator[TextExample]:
        pair = True if self.settings.task == "nli" else self.settings.pair
        return read_texts(source, self.settings.reading, label=self.label_kind, pair=pair, labelled=labelled)

    def tokenize_rows(self, rows: list[TextExample], **options: Any) -> BatchEncoding:
        paired = any(row.pair is not None for row in rows)
        pairs = [self.segment(row.pair or "") for row in rows] if paired else None
        encoded = self.tokenize([self.segment(row.text) for row in rows], pairs, truncation=True, **options)
        self.truncated += sum(bool(encoding.overflowing) for encoding in encoded.encodings)
        return encoded


class Embedding(TextPredictor):
    """A text's vector is the mean of its own tokens' last layer, without the added [CLS] and [SEP]."""

    auto_class = "AutoModel"

    def predict(self, model: PreTrainedModel, rows: list[TextExample]) -> list[Prediction]:
        encoded = self.tokenize_rows(rows, return_special_tokens_mask=True)
        own = [torch.tensor(added) == 0 for added in encoded["special_tokens_mask"]]

        def mean(output: Any, chosen: list[int]) -> torch.Tensor:
            states = output.last_hidden_state
            real = torch.stack([F.pad(own[i], (0, states.shape[1] - len(own[i]))) for i in chosen])
            return pool(states, real.to(states.device), "mean")

        means = self.run(model, self.features(encoded), mean)
        return [{"embedding": [float(f"{value:.7g}") for value in mean.tolist()]} for mean in means]


class SequenceTask(TextPredictor, Task[TextExample]):
    auto_class = "AutoModelForSequenceClassification"

    def label(self, row: TextExample) -> Any:
        return row.label

    def text(self, row: TextExample) -> Hashable:
        return row.text, row.pair

    def guess(self, prediction: Prediction) -> Any:
        return prediction["label"]

    def logits(self, model: PreTrainedModel, rows: list[TextExample]) -> np.ndarray:
        return np.stack(self.run(model, self.features(self.tokenize_rows(rows)), lambda output, _: output.logits))

    def labelled_features(self, rows: list[TextExample], labels: list[Any]) -> list[Features]:
        features = [
            item for at in range(0, len(rows), 4096) for item in self.features(self.tokenize_rows(rows[at : at + 4096]))
        ]
        return [item | {"labels": label} for item, label in zip(features, labels, strict=True)]

    def read(self, source: Source, labelled: bool) -> Iterator[TextExample]:
        """The first data to be read settles whether there are two texts, for all that is read after it."""
        for row in super().read(source, labelled):
            if self.settings.pair is None:
                self.settings = dataclasses.replace(self.settings, pair=row.pair is not None)
            yield row

    @property
    def official_metrics(self) -> tuple[str, ...] | None:
        return GLUE[self.settings.glue].metrics if self.settings.glue in GLUE else None


def as_tuple(label: Any) -> tuple[str, ...]:
    return label if isinstance(label, tuple) else (label,)


class Classification(SequenceTask):
    """Also NLI, which is classification of pairs."""

    @property
    def several(self) -> bool:
        return self.config.problem_type == "multi_label_classification"

    def stratum(self, row: TextExample) -> Any:
        return sorted(label.casefold() for label in as_tuple(row.label))

    def any_guess(self, label: Any) -> Any:
        return [] if self.several else self.classes[0]

    def learn(self, rows: list[TextExample]) -> list[TextExample]:
        counts = Counter(label for row in rows for label in as_tuple(row.label))
        glue = GLUE.get(self.settings.glue or "")
        self.set_classes(glue.classes if glue else learn_classes(counts, self.settings.label_map))
        several = any(len(as_tuple(row.label)) != 1 for row in rows)
        self.config.problem_type = "multi_label_classification" if several else "single_label_classification"
        classes = self.matcher.match(counts)
        if len(found := set(classes.values()) - {None}) < 2:
            raise UserError(
                f"Every training row has the label {next(iter(found), 'none')}, and a classifier needs two classes. "
                "Check the file, or name the right column with data.label_column."
            )
        if len(found) > max(50, len(rows) / 2) and not several:
            raise UserError(
                f"There are {len(found):,} classes in {len(rows):,} rows. Name the right column with "
                "data.label_column, or use the recipe `regression` if the labels are numbers."
            )
        shown = ", ".join(f"{i} = {name}" for i, name in enumerate(self.classes[:12]))
        more = ", ..." * (len(self.classes) > 12)
        log.info(f"{len(self.classes)} classes{', any number a row' * several}: {shown}{more}")
        return [row for row in rows if all(classes[label] in self.config.label2id for label in as_tuple(row.label))]

    def encode(self, rows: list[TextExample]) -> list[Features]:
        classes = self.matcher.match(Counter(label for row in rows for label in as_tuple(row.label)))
        ids = [[self.config.label2id[classes[label]] for label in as_tuple(row.label)] for row in rows]
        if self.several:
            return self.labelled_features(
                rows, [np.isin(range(len(self.classes)), row).astype(np.float32) for row in ids]
            )
        return self.labelled_features(rows, [row[0] for row in ids])

    def predict(self, model: PreTrainedModel, rows: list[TextExample]) -> list[Prediction]:
        logits, names = self.logits(model, rows), self.classes
        if not self.several:
            return [{"label": names[row.argmax()], "score": float(row.max())} for row in softmax(logits, axis=1)]
        chosen = [(row, [i for i in np.argsort(-row) if row[i] > 0.5]) for row in expit(logits)]
        return [{"label": [names[i] for i in ids], "score": row[ids].tolist()} for row, ids in chosen]

    def scoring(self, guesses: list[Any], labels: list[Any]) -> Scoring:
        from hf_pretrain.tasks.metrics import ClassScorer, MultiLabelScorer

        classes = self.matcher.match(Counter(name for label in labels for name in as_tuple(label)), self.lenient)
        matched = [[classes[name] for name in as_tuple(label)] for label in labels]
        withheld = frozenset(i for i, names in enumerate(matched) if None in names)
        guesses = [guess for i, guess in enumerate(guesses) if i not in withheld]
        gold: list[Any] = [names for names in matched if None not in names]
        counts = Counter(name for names in gold for name in names)
        if self.several:
            usual = [name for name, count in counts.items() if count > len(gold) / 2]
            note = "f1 pools all labels; accuracy needs every label of a row."
            return Scoring(MultiLabelScorer(), guesses, gold, [usual] * len(gold), note=note, withheld=withheld)
        if any(len(names) != 1 for names in gold):
            raise UserError("Some rows have several labels or none, but this model gives exactly one.")
        positive = self.classes[1] if len(self.classes) == 2 else None
        names = self.official_metrics
        note = f"f1 is that of the class {positive}." if positive else "f1 is the mean over the classes."
        return Scoring(
            ClassScorer(),
            guesses,
            [names[0] for names in gold],
            [name for name, _ in counts.most_common(1)] * len(gold),
            names,
            note if "f1" in (names or ["f1"]) else None,
            {"positive": positive},
            withheld,
        )


class Regression(SequenceTask):
    """Trains on standardised labels, so that prices suit the same rates as stars, and then scales the head back."""

    label_kind: ClassVar[Literal["class", "number"]] = "number"
    _offset, _scale = 0.0, 1.0

    def label(self, row: TextExample) -> Any:
        return None if self.settings.glue and row.label == -1 else row.label  # the Hub's mark for a withheld score

    def stratum(self, row: TextExample) -> Any:
        return row.label

    def learn(self, rows: list[TextExample]) -> list[TextExample]:
        self.set_classes(["value"])
        self.config.problem_type = "regression"
        values = np.array([row.label for row in rows], float)
        if values.min() == values.max():
            raise UserError(f"Every training row has the value {values[0]:g}. Check the file, or data.label_column.")
        self._offset, self._scale = float(values.mean()), float(values.std())
        return rows

    def prepare(self, model: PreTrainedModel) -> None:
        self.earlier_classes = None  # an earlier head has its own data's scale folded in
        super().prepare(model)
        if self.output_layer(model).bias is None:  # as in stock GPT-2: there is nothing to fold an offset into
            self._offset, self._scale = 0.0, float(np.hypot(self._offset, self._scale))

    def encode(self, rows: list[TextExample]) -> list[Features]:
        return self.labelled_features(rows, [(self.label(row) - self._offset) / self._scale for row in rows])

    @torch.no_grad()
    def finish(self, model: PreTrainedModel) -> None:
        layer = self.output_layer(model)
        layer.weight.mul_(self._scale)
        if layer.bias is not None:
            layer.bias.mul_(self._scale).add_(self._offset)
        self._offset, self._scale = 0.0, 1.0

    def predict(self, model: PreTrainedModel, rows: list[TextExample]) -> list[Prediction]:
        values = self.logits(model, rows)[:, 0].astype(float) * self._scale + self._offset
        return [{"label": value, "score": value} for value in values.tolist()]

    def scoring(self, guesses: list[Any], labels: list[Any]) -> Scoring:
        from hf_pretrain.tasks.metrics import NumberScorer

        mean = [float(np.mean(labels or 0))] * len(labels)
        return Scoring(NumberScorer(), guesses, labels, mean, self.official_metrics)
