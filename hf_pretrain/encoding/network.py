"""A model of transformers as a predictor, and opening a checkpoint as one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast
from transformers.utils import ModelOutput

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.encoding.bag_of_tokens import bag_logits, bag_means, reads_bags
from hf_pretrain.encoding.codec import Codec, Outputs
from hf_pretrain.encoding.inputs import Counts, Features, Inputs, Place
from hf_pretrain.encoding.kinds import TASKS, task_of
from hf_pretrain.encoding.look_up import PackedInputs
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.encoding.sentence_encoders import SentenceEncoder, read_encoder
from hf_pretrain.encoding.sequence import EmbeddingCodec
from hf_pretrain.messages import UserError
from hf_pretrain.models.head_readers import pool
from hf_pretrain.models.layer_word_table import WordTableConfig
from hf_pretrain.models.sentence_encoder import SentencePooler
from hf_pretrain.runtime.familiarity import FILE, Familiarity
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.tasks.settings import TRAINING_ONLY, TaskSettings
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Logits, Task
from hf_pretrain.training.arguments import inference_device
from hf_pretrain.training.batches import pad
from hf_pretrain.training.checkpoint import Checkpoint, file_of, load_config, load_model, load_tokenizer
from hf_pretrain.training.recipe import Recipe, Settings

_TOKENS_IN_A_BATCH = 2048


@dataclass
class Network(Predictor[Row]):
    codec: Codec[Row]
    model: PreTrainedModel
    checkpoint: Checkpoint | None = None  # only its files tell that a model is a sentence encoder
    familiarity: Familiarity | None = None  # of a classifier that can abstain

    @property
    def segment(self) -> Callable[[str], str]:
        return self.codec.segment

    @property
    def parameters(self) -> int:
        return self.model.num_parameters()

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.model.state_dict().values())

    def using(self, recipe: Recipe) -> Self:
        task, codec = task_and_codec(self.codec.config, self.codec.tokenizer, recipe, self.checkpoint)
        return replace(self, task=task, codec=codec)

    def run(self, rows: list[Row]) -> tuple[Logits, Counts]:
        outputs: Outputs = []
        counts = Counts()
        for inputs in self.codec.inputs(rows):
            outputs.append((inputs.places, self._outputs(inputs)))
            counts = counts.plus(inputs.counts)
        return self.codec.by_row(rows, outputs), counts

    def run_with_vectors(self, rows: list[Row]) -> tuple[tuple[np.ndarray, np.ndarray], Counts]:
        """Return a classifier's logits with each row's `text_vectors`, which for a long text are its first window's."""
        outputs: Outputs = []
        counts, vectors, classes = Counts(), None, len(self.task.classes)
        for inputs in self.codec.inputs(rows):
            found = np.asarray(self._outputs(inputs, with_vectors=vectors is None))
            outputs.append((inputs.places, list(found[:, :classes])))
            vectors = found[:, classes:] if vectors is None else vectors
            counts = counts.plus(inputs.counts)
        assert vectors is not None
        return (self.codec.by_row(rows, outputs), vectors), counts

    def batches(self, features: list[Features]) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
        """Yield padded batches of like length on the model's device, each with the numbers of its inputs."""
        # Over a table, the steps of a tagger's LSTM and CRF set the time, and wide steps are fewer.
        is_cheap = isinstance(self.task, Tagging) and isinstance(self.codec.config, WordTableConfig)
        tokens = _TOKENS_IN_A_BATCH * (2 if is_cheap else 1)
        lengths = [len(item["input_ids"]) for item in features]
        order = sorted(range(len(features)), key=lambda i: -lengths[i])
        start = 0
        while start < len(order):
            chosen = order[start : start + max(1, tokens // lengths[order[start]])]
            batch = pad([features[i] for i in chosen], self.codec.config.pad_token_id)
            yield chosen, {name: values.to(self.model.device) for name, values in batch.items()}
            start += len(chosen)

    @torch.no_grad()
    def _outputs(self, inputs: Inputs, with_vectors: bool = False) -> Any:
        """Run the model, and return what the task reads of its output for each input, without the padding.

        `with_vectors` puts each input's vector after its logits.
        """
        if isinstance(inputs.features, PackedInputs) and reads_bags(self.model):
            logits = bag_logits(self.model, inputs.features)
            return np.hstack([logits, bag_means(self.model, inputs.features)]) if with_vectors else logits
        if self.model.training:  # the switch walks over every module, which a single short text would feel
            self.model.eval()
        features, found = list(inputs.features), {}
        for chosen, batch in self.batches(features):
            places = [inputs.places[i] for i in chosen] if inputs.places else []
            if with_vectors:
                output = self.model(**batch, output_hidden_states=True)
                read = torch.cat([output.logits.float(), text_vectors(output, batch["attention_mask"])], dim=1)
            else:
                read = self._read(self.model(**batch), places)
            values = read.float().cpu().numpy()
            if np.isnan(values).any():
                raise UserError("The model's outputs are not numbers (NaN). Its weights are damaged: train it again.")
            for i, own in zip(chosen, values, strict=True):
                found[i] = own[: len(features[i]["input_ids"])] if own.ndim == 2 else own
        return [found[i] for i in range(len(features))]

    def _read(self, output: ModelOutput, places: Sequence[Place]) -> Tensor:
        """Return [batch, labels], [batch, tokens, labels] or, for a text's vector, [batch, width]."""
        if hasattr(output, "start_logits"):
            return torch.stack([output.start_logits, output.end_logits], -1)
        if not isinstance(self.task, Embedding):
            return output.logits
        states = output.last_hidden_state
        pooled = np.zeros(states.shape[:2], bool)
        for own, place in zip(pooled, places, strict=True):
            own[place.positions] = True
        return self.pooler.to(states)(states, torch.from_numpy(pooled).to(states.device))

    @cached_property
    def pooler(self) -> SentencePooler:
        """What makes one vector of a text's tokens, for a model with no task head."""
        assert isinstance(self.codec, EmbeddingCodec)
        encoder, width = self.codec.encoder or SentenceEncoder(), self.codec.config.get_text_config().hidden_size
        unpooled = encoder.unpooled_tokens(self.codec.tokenizer)
        pooler = SentencePooler(width, encoder.pooling, unpooled, encoder.dense, encoder.normalize)
        encoder.load_dense(pooler)
        return pooler


def text_vectors(output: ModelOutput, attention_mask: Tensor) -> Tensor:
    """Return [batch, width]: the mean over the real tokens of the last layer that has a vector for each."""
    layers = output.get("hidden_states") or output["encoder_hidden_states"]
    last = next(layer for layer in reversed(layers) if layer.shape[:2] == attention_mask.shape)
    return pool(last.float(), attention_mask.bool(), "mean")


def read_familiarity(checkpoint: Checkpoint) -> Familiarity | None:
    """Return what a classifier needs to abstain, or None if the checkpoint lacks it."""
    if (path := file_of(checkpoint, FILE)) is None:
        return None
    try:
        return Familiarity.load(path)
    except (OSError, ValueError, EOFError, KeyError, TypeError, BadZipFile):
        raise UserError(f"{path} is damaged. Copy it again, or remove it.") from None


def task_and_codec(
    config: PreTrainedConfig, tokenizer: PreTrainedTokenizerFast, recipe: Recipe, checkpoint: Checkpoint | None = None
) -> tuple[Task[Any], Codec[Any]]:
    """Work out what a model is for and how it reads, from what it remembers under the recipe's `data` settings."""
    given = recipe.read("data", TaskSettings, without=("task", *TRAINING_ONLY))
    if (name := task_of(config)) is None:
        settings, encoder = TaskSettings(**given), None if checkpoint is None else read_encoder(checkpoint)
        tokenizer = encoder.adapt(tokenizer) if encoder else tokenizer
        return Embedding(settings, []), EmbeddingCodec(settings, tokenizer, config, encoder)

    kind, remembered = TASKS[name], dict(getattr(config, "hfp_data", {}))
    try:
        Recipe.of("config", {f"data.{key}": value for key, value in remembered.items()}).read("data", TaskSettings)
    except UserError as error:
        raise UserError(f"The hfp_data in the checkpoint's config.json does not fit this release. {error}") from None
    if TASKS.get(remembered.get("task", "")) != kind:
        remembered = {"task": name}  # what it remembers is from before someone gave it another head
    settings = TaskSettings(**remembered | given)
    return kind.task.from_config(settings, config), kind.codec(settings, tokenizer, config)


def open_network(checkpoint: Checkpoint, settings: Settings | None) -> Network[Any]:
    recipe = Recipe.of("inference", settings or {})
    device = inference_device(recipe)
    task, codec = task_and_codec(load_config(checkpoint), load_tokenizer(checkpoint), recipe, checkpoint)
    model = load_model(codec.auto_class, checkpoint, codec.config).to(device)
    familiarity = read_familiarity(checkpoint) if isinstance(task, Classification) else None
    return Network(task, codec, model, checkpoint, familiarity)
