"""A classifier over a frozen sentence encoder, which answers from its texts' cached vectors."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.encoding.network import Network
from hf_pretrain.encoding.vector_cache import CachedEncoder
from hf_pretrain.models.head_readers import Tokens
from hf_pretrain.models.sentence_encoder import HfpSentenceEncoderForSequenceClassification
from hf_pretrain.runtime.inputs import Features


def with_cached_vectors(network: Network[Any]) -> Network[Any]:
    """Return a network that gives the same answers, sooner if it can. Its backbone must not change from here on."""
    if not isinstance(network.model, HfpSentenceEncoderForSequenceClassification) or network.task.settings.pair:
        return network
    return FrozenClassifier(**vars(network), encoder=CachedEncoder.of(network))


@dataclass
class FrozenClassifier(Network[TextExample]):
    """Of all that a head reads, only the TF-IDF path's mean of the tokens' vectors is not to be had from the cache.

    A head that is fitted through this network sees zeros there, and so gives that mean no weight.
    """

    encoder: CachedEncoder = field(kw_only=True)

    @torch.no_grad()
    def forward(self, batch: Features, pooled: np.ndarray | None, with_vectors: bool) -> np.ndarray:
        head, path = self.model, self.model.tfidf
        if path is not None and path.vectors.weight.any():  # a head that was trained further does read that mean
            return super().forward(batch, pooled, with_vectors)
        if head.training:
            head.eval()
        vectors = self.encoder.forward(batch, batch["attention_mask"].astype(bool))
        logits = head.classify(torch.from_numpy(vectors).to(head.device))
        if path is not None:
            ids, mask = (torch.from_numpy(batch[name]).to(head.device) for name in ("input_ids", "attention_mask"))
            tokens, zeros = Tokens(ids, mask, None, None), logits.new_zeros(*ids.shape, len(path.center))
            logits = logits + path(path.features(zeros, tokens, tokens.real))
        return np.hstack([logits.cpu().numpy(), vectors]) if with_vectors else logits.cpu().numpy()

    def rows_per_second(self, rows: list[TextExample]) -> float:
        """Time it on texts that it has to encode, as those of its users will be."""
        return Network(self.task, self.codec, self.model).rows_per_second(rows)
