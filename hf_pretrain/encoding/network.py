"""A model of transformers as a predictor, and opening a checkpoint as one."""

from collections.abc import Iterator, Mapping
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
from hf_pretrain.encoding.bag_of_tokens import bags_of, reads_bags
from hf_pretrain.encoding.codec import Codec
from hf_pretrain.encoding.kinds import TASKS, task_of
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.encoding.sequence import EmbeddingCodec
from hf_pretrain.messages import UserError
from hf_pretrain.models.head_readers import pool
from hf_pretrain.models.layer_word_table import WordTableConfig
from hf_pretrain.models.sentence_encoder import HfpSentenceEncoderModel, SentencePooler
from hf_pretrain.runtime.bags import Bags
from hf_pretrain.runtime.familiarity import FILE, Familiarity
from hf_pretrain.runtime.inputs import Features, like_lengths
from hf_pretrain.runtime.runner import TOKENS_IN_A_BATCH, Runner
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.tasks.settings import TRAINING_ONLY, TaskSettings
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task
from hf_pretrain.training.arguments import inference_device
from hf_pretrain.training.batches import pad
from hf_pretrain.training.checkpoint import Checkpoint, file_of, load_config, load_model, load_tokenizer
from hf_pretrain.training.recipe import Recipe, Settings
from hf_pretrain.training.sentence_modules import SentenceEncoder, read_encoder


@dataclass
class Network(Predictor[Row], Runner[Row]):
    codec: Codec[Row]
    model: PreTrainedModel
    checkpoint: Checkpoint | None = None  # only its files tell that a model is a sentence encoder
    familiarity: Familiarity | None = None  # of a classifier that can abstain
    fixed_bags: Bags | None = None  # of a model whose weights stay as they are

    @property
    def parameters(self) -> int:
        return self.model.num_parameters()

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.model.state_dict().values())

    def using(self, recipe: Recipe) -> Self:
        task, codec = task_and_codec(self.codec.config, self.codec.tokenizer, recipe, self.checkpoint)
        return replace(self, task=task, codec=codec)

    @property
    def tokens_in_a_batch(self) -> int:
        """Over a table, the steps of a tagger's LSTM and CRF set the time, and wide steps are fewer."""
        is_cheap = isinstance(self.task, Tagging) and isinstance(self.codec.config, WordTableConfig)
        return TOKENS_IN_A_BATCH * (2 if is_cheap else 1)

    def batches(self, features: list[Features]) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
        """Yield padded batches of like length on the model's device, each with the numbers of its inputs."""
        for chosen in like_lengths([len(item["input_ids"]) for item in features], self.tokens_in_a_batch):
            batch = pad([features[i] for i in chosen], self.codec.config.pad_token_id)
            yield chosen, {name: values.to(self.model.device) for name, values in batch.items()}

    @property
    def bags(self) -> Bags | None:  # type: ignore[override]
        if self.fixed_bags is not None:
            return self.fixed_bags
        return bags_of(self.model) if reads_bags(self.model) else None  # anew, since training may have gone on

    @torch.no_grad()
    def forward(self, batch: Features, pooled: np.ndarray | None, with_vectors: bool) -> np.ndarray:
        if self.model.training:  # the switch walks over every module, which a single short text would feel
            self.model.eval()
        tensors = {name: torch.from_numpy(values).to(self.model.device) for name, values in batch.items()}
        output = self.model(**tensors, **{"output_hidden_states": True} if with_vectors else {})
        if with_vectors:
            read = torch.cat([output.logits.float(), text_vectors(self.model, output, tensors)], dim=1)
        elif pooled is not None:
            states = output.last_hidden_state
            read = self.pooler.to(states)(states, torch.from_numpy(pooled).to(states.device))
        elif hasattr(output, "start_logits"):
            read = torch.stack([output.start_logits, output.end_logits], -1)
        else:
            read = output.logits
        return read.float().cpu().numpy()

    @cached_property
    def pooler(self) -> SentencePooler:
        """What makes one vector of a text's tokens, for a model with no task head."""
        assert isinstance(self.codec, EmbeddingCodec)
        encoder, width = self.codec.encoder or SentenceEncoder(), self.codec.config.get_text_config().hidden_size
        unpooled = encoder.unpooled_tokens(self.codec.tokenizer)
        pooler = SentencePooler(width, encoder.pooling, unpooled, encoder.dense, encoder.normalize)
        encoder.load_dense(pooler)
        return pooler


def text_vectors(model: PreTrainedModel, output: ModelOutput, batch: Mapping[str, Tensor]) -> Tensor:
    """Return [batch, width]: a sentence encoder's own vectors, or else the mean over the real tokens.

    Either comes from the last layer that has a vector for each token.
    """
    layers, real = output.get("hidden_states") or output["encoder_hidden_states"], batch["attention_mask"].bool()
    last = next(layer for layer in reversed(layers) if layer.shape[:2] == real.shape)
    if isinstance(model.base_model, HfpSentenceEncoderModel):
        return model.base_model.sentence(last, real).float()
    return pool(last.float(), real, "mean")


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
    return Network(task, codec, model, checkpoint, familiarity, bags_of(model) if reads_bags(model) else None)
