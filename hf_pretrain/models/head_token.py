"""The token head: a label for each token.

The paper form is a linear layer on each token's vector, under which may lie a BiLSTM. Departures, each a switch:

    spelling_features    it labels words, not tokens, and sees their case, shape and affixes (layer_words.py)
    crf                  the logits are the log marginals of a CRF (layer_crf.py)
    word_dropout         training hides the backbone's vector of some words
    adversarial_step     training moves the head's inputs this far up the loss's gradient, as in Yasunaga, Kasai and
                         Radev (2018), "Robust Multilingual Part-of-Speech Tagging via Adversarial Training"
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import can_return_tuple

from .base import IGNORED, HfpConfig, Linear, average
from .head_base import TaskHead
from .head_readers import Tokens
from .layer_crf import Crf
from .layer_words import SpellingEmbedding, Standardizer, Words, drop_words


class TokenHead(TaskHead):
    auto_classes = ("AutoModelForTokenClassification",)
    pipeline_tag = "token-classification"
    reads_pairs: ClassVar[bool] = False

    def __init__(self, config: HfpConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        if config.spelling_features:
            self.standardizer = Standardizer(width)
            self.spelling = SpellingEmbedding(config.classifier_dropout)
            width += self.spelling.width
        width = self.add_task_encoder(width)
        self.classifier = Linear(width, config.num_labels, std=0.02)
        self.crf = Crf(config.num_labels) if config.crf else None
        self.post_init()

    @property
    def output_layer(self) -> nn.Linear:
        return self.classifier

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        char_ids: Tensor | None = None,
        spelling_ids: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        **kwargs: object,
    ) -> TokenClassifierOutput:
        """With `spelling_features`, a word's label is the one at its first token."""
        tokens = Tokens(self.ids_of(input_ids, kwargs), attention_mask, token_type_ids, char_ids)
        vectors, output = self.encode(tokens, **kwargs)
        if self.config.spelling_features:
            logits, total = self._tag_words(vectors, tokens.real, spelling_ids, labels)
        else:
            logits, total = self._tag(self._with_word_dropout(vectors), tokens.real, labels)
        loss = None
        if labels is not None and total is not None:
            loss = average(total, (labels != IGNORED).sum(), num_items_in_batch)
        return TokenClassifierOutput(loss, logits, output.hidden_states, output.attentions)

    def _tag_words(
        self, vectors: Tensor, real: Tensor, spelling_ids: Tensor | None, labels: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        if spelling_ids is None:
            raise ValueError(
                "This tagger reads spellings: pass the `spelling_ids` that its tokenizer returns. "
                "For a new head, load the backbone's tokenizer with HfpSpellingTokenizer.from_pretrained."
            )
        words = Words(spelling_ids, real)
        meanings = self._with_word_dropout(self.standardizer(words.mean(vectors)))
        inputs = torch.cat([meanings, self.spelling(words.first(spelling_ids))], dim=-1)  # [batch, words, width]
        if labels is not None:
            labels = words.labels(labels)
        logits, total = self._tag(inputs, words.real, labels)
        logits = words.spread(logits)  # [batch, tokens, labels]
        return torch.where(words.is_first[..., None], logits, self._continued(logits)), total

    def _with_word_dropout(self, vectors: Tensor) -> Tensor:
        return drop_words(vectors, self.config.word_dropout) if self.training else vectors

    def _tag(self, inputs: Tensor, real: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Return the logits [batch, positions, labels] and, given labels, the summed loss."""
        if labels is not None and self.config.adversarial_step and self.training and torch.is_grad_enabled():
            inputs = inputs + self._perturbation(inputs, real, labels)
        scores = self._scores(inputs, real, self.dropout)
        logits = scores if self.crf is None else self.config.logit_scale * self.crf.log_marginals(scores, real)
        return logits, None if labels is None else self._total_loss(scores, real, labels)

    def _scores(self, inputs: Tensor, real: Tensor, dropout: nn.Module) -> Tensor:
        if self.task_encoder is not None:
            inputs = self.task_encoder(dropout(inputs), real)
        return self.classifier(dropout(inputs))

    def _total_loss(self, scores: Tensor, real: Tensor, labels: Tensor) -> Tensor:
        if self.crf is not None:
            return self.crf.loss(scores, real, labels)
        return F.cross_entropy(scores.flatten(0, 1).float(), labels.flatten(), reduction="sum")

    def _perturbation(self, inputs: Tensor, real: Tensor, labels: Tensor) -> Tensor:
        """Find the change that harms each sentence most, of those whose root mean square norm is `adversarial_step`."""
        inputs = inputs.detach().requires_grad_()
        loss = self._total_loss(self._scores(inputs, real, nn.Identity()), real, labels)
        [gradient] = torch.autograd.grad(loss, inputs)
        direction = F.normalize(gradient.float().flatten(1), dim=1).view_as(inputs)
        norms = self.config.adversarial_step * real.sum(1).sqrt()  # [batch]
        return (norms[:, None, None] * direction).to(inputs.dtype)

    def _continued(self, logits: Tensor) -> Tensor:
        """Turn a word's logits into its later pieces': I-X before B-X, or `pipeline` would part the word."""
        names = [str(self.config.id2label[i]) for i in range(self.config.num_labels)]
        ids = {name: i for i, name in enumerate(names)}
        swapped = {"B-": "I-", "I-": "B-"}
        partners = [ids.get(swapped.get(name[:2], name[:2]) + name[2:], i) for i, name in enumerate(names)]
        opens = torch.tensor([name.startswith("B-") for name in names], device=logits.device)
        of_partners = logits[..., partners]
        return torch.where(opens, logits.minimum(of_partners), logits.maximum(of_partners))

    @torch.no_grad()
    def fit_standardizer(self, batches: list[dict[str, Tensor]]) -> None:
        """Fit the standardiser to the words of some batches of the tokenizer's output. Use evaluation mode."""
        found = []
        for batch in batches:
            tokens = Tokens(batch["input_ids"], *map(batch.get, Tokens._fields[1:]))
            words = Words(batch["spelling_ids"], tokens.real)
            found.append(words.mean(self.encode(tokens)[0])[words.real])
        self.standardizer.fit(torch.cat(found))
