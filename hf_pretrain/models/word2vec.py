"""word2vec: Mikolov et al. (2013), "Efficient Estimation of Word Representations in Vector Space" and
"Distributed Representations of Words and Phrases and their Compositionality".

A word w is predicted from a vector h by binary decisions, each with an output vector u and a sign s:

    loss(w, h) = -sum log sigmoid(s u.h)

    negative sampling      w's own u with s = +1, and k words drawn by count^power with s = -1
    hierarchical softmax   the inner nodes between w and the root of a Huffman tree, s by the branch taken

    skip-gram              h is each context word's vector in turn, and the losses are added
    CBOW                   h is the sum or the mean of the context's vectors

As in the authors' program, skip-gram predicts the centre from each neighbour; over a text those are the same pairs as
the paper's. Departure: a window's pairs share their negatives. The kernels take the gradient of this `forward`, except
that for CBOW's mean they do not divide it among the context's words, as gensim and the authors' program do not.
"""

import heapq
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from huggingface_hub.dataclasses import strict
from torch import Tensor, nn
from transformers import initialization as init
from transformers.utils import ModelOutput, can_return_tuple

from .base import IGNORED, Embedding, HfpPreTrainedModel, average, real_tokens, resized
from .head_sequence import SequenceHead
from .head_span import SpanHead
from .head_token import TokenHead
from .layer_word_table import WordTable, WordTableConfig

ROOT = -1
_FEW = 20  # occurrences


@strict
class HfpWord2VecConfig(WordTableConfig):
    model_type = "hfp_word2vec"

    architecture: Literal["skipgram", "cbow"] = "skipgram"
    objective: Literal["negative_sampling", "hierarchical_softmax"] = "negative_sampling"
    window: int = 5  # tokens to each side
    shrink_windows: bool = True  # draw each centre's reach from 1..window, so that near words count more
    context_pooling: Literal["mean", "sum"] = "mean"  # CBOW only
    negatives: int = 5
    negative_power: float | int = 0.75
    subsample: float | int = 1e-3  # words above this share of the text are thinned out; 0 keeps all
    # How much is kept of marks, numbers and the pieces of rare words, which take the places of words in a window.
    fragment_share: float | int | None = None  # None for 0.05 with the tree, which they harm, and otherwise 1

    def __post_init__(self, **kwargs: object) -> None:
        if self.fragment_share is None:
            self.fragment_share = 0.05 if self.objective == "hierarchical_softmax" else 1
        super().__post_init__(**kwargs)

    def validate_word2vec(self) -> None:
        self.require_positive("window", "negatives", "fragment_share")
        self.require_at_most(1, "fragment_share")
        self.require_at_most(1000, "window", "negatives")
        self.require_fraction("subsample")


class HfpWord2VecModel(WordTable):
    config_class = HfpWord2VecConfig

    def __init__(self, config: HfpWord2VecConfig) -> None:
        super().__init__(config)
        self.embeddings = Embedding(config.vocab_size, config.hidden_size, std=0.6 / config.hidden_size)
        self.post_init()


class Decisions(nn.Module):
    """The output vectors of the binary decisions, and the token counts that decide which a word needs."""

    counts: Tensor

    def __init__(self, config: HfpWord2VecConfig, rows: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(torch.empty(rows, config.hidden_size))
        self.register_buffer("counts", torch.empty(config.vocab_size, dtype=torch.long))

    def reset_parameters(self) -> None:
        init.normal_(self.vectors, std=0.1 / self.vectors.shape[1])
        init.ones_(self.counts)


class NegativeSampling(Decisions):
    def __init__(self, config: HfpWord2VecConfig) -> None:
        super().__init__(config, rows=config.vocab_size)
        self.negatives, self.power = config.negatives, config.negative_power

    def noise(self) -> Tensor:
        """[vocab] weights to draw negatives by; a token that never occurs is never drawn."""
        return torch.where(self.counts > 0, self.counts.float() ** self.power, 0)

    def draw(self, words: Tensor) -> Tensor:
        """[...] -> [..., negatives], on the device of `words`."""
        drawn = torch.multinomial(self.noise().to(words.device), words.numel() * self.negatives, replacement=True)
        return drawn.view(*words.shape, -1)

    def forward(self, words: Tensor, negatives: Tensor | None) -> tuple[Tensor, Tensor]:
        """[...] -> the rows of `vectors` and their signs, [..., 1 + negatives]. Sign 0 marks no decision."""
        if negatives is None:
            negatives = self.draw(words)
        words, negatives = words[..., None], negatives.view(*words.shape, -1)
        signs = [torch.ones_like(words), -(negatives != words).long()]  # a word is not its own negative
        return torch.cat([words, negatives], dim=-1), torch.cat(signs, dim=-1)

    def resize_vocabulary(self, size: int) -> None:
        self.vectors = nn.Parameter(resized(self.vectors, size))
        self.counts = resized(self.counts, size, fill=1)


class HuffmanTree(Decisions):
    """Each leaf and inner node has a link to its parent: `2 * parent + branch`, or ROOT."""

    leaf_links: Tensor
    node_links: Tensor

    def __init__(self, config: HfpWord2VecConfig) -> None:
        super().__init__(config, rows=config.vocab_size - 1)
        self.register_buffer("leaf_links", torch.empty(config.vocab_size, dtype=torch.long))
        self.register_buffer("node_links", torch.empty(config.vocab_size - 1, dtype=torch.long))
        self.register_load_state_dict_post_hook(HuffmanTree._forget_depth)

    @cached_property
    def depth(self) -> int:
        """The longest path. It is kept, since reading the links back at every step would hold up a device."""
        parents = [link // 2 for link in self.node_links.tolist()]
        depths = {ROOT: 0}
        for node in range(len(parents)):
            unknown = [node]
            while unknown[-1] not in depths:
                unknown.append(parents[unknown[-1]])
            for parent, child in pairwise(reversed(unknown)):
                depths[child] = depths[parent] + 1
        return max(depths.values())

    def _forget_depth(self, *_: object) -> None:
        vars(self).pop("depth", None)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for buffer, links in zip((self.leaf_links, self.node_links), self._links(), strict=True):
            init.copy_(buffer, links)

    def rebuild(self) -> None:
        self.leaf_links, self.node_links = self._links()
        self._forget_depth()

    def _links(self) -> tuple[Tensor, Tensor]:
        """Join the two rarest subtrees until one is left. Items are the leaves, then the nodes as they are made."""
        leaves = len(self.counts)
        heap = [(count, item) for item, count in enumerate(self.counts.clamp(min=1).tolist())]
        heapq.heapify(heap)
        links = [ROOT] * (2 * leaves - 1)
        for node in range(leaves - 1):
            (left_count, left), (right_count, right) = heapq.heappop(heap), heapq.heappop(heap)
            links[left], links[right] = 2 * node, 2 * node + 1
            heapq.heappush(heap, (left_count + right_count, leaves + node))
        return self.counts.new_tensor(links[:leaves]), self.counts.new_tensor(links[leaves:])

    def forward(self, words: Tensor, negatives: None = None) -> tuple[Tensor, Tensor]:
        """[...] -> the inner nodes above each word and their signs, [..., depth]. Sign 0 pads short paths."""
        path = [self.leaf_links[words]]
        while len(path) < self.depth:
            path.append(torch.where(path[-1] == ROOT, ROOT, self.node_links[path[-1] // 2]))
        links = torch.stack(path, dim=-1)
        return (links // 2).clamp(min=0), (1 - 2 * (links % 2)) * (links != ROOT)

    def resize_vocabulary(self, size: int) -> None:
        """Let each new word split the leaf of a rare one, so every trained decision keeps its meaning."""
        known = len(self.counts)
        hosts = self.counts.argsort(stable=True).tolist()
        self.vectors = nn.Parameter(resized(self.vectors, size - 1))
        self.counts = resized(self.counts, size, fill=1)
        if size < known:
            self.rebuild()
            return
        leaf_links, node_links = self.leaf_links.tolist(), self.node_links.tolist()
        for added in range(size - known):
            host, node = hosts[added % known], len(node_links)
            node_links.append(leaf_links[host])
            leaf_links[host] = 2 * node
            leaf_links.append(2 * node + 1)
        self.leaf_links, self.node_links = self.counts.new_tensor(leaf_links), self.counts.new_tensor(node_links)
        self._forget_depth()


@dataclass
class Word2VecOutput(ModelOutput):
    loss: Tensor | None = None
    token_losses: Tensor | None = None  # [batch, tokens]


class HfpWord2VecForPreTraining(HfpPreTrainedModel):
    config_class = HfpWord2VecConfig
    auto_classes = ("AutoModelForPreTraining",)

    def __init__(self, config: HfpWord2VecConfig) -> None:
        super().__init__(config)
        self.backbone = HfpWord2VecModel(config)
        self.objective = NegativeSampling(config) if config.objective == "negative_sampling" else HuffmanTree(config)
        self.post_init()

    @property
    def needs_token_counts(self) -> bool:
        return bool((self.objective.counts == 1).all())

    def set_token_counts(self, counts: Tensor) -> None:
        """Draw negatives and subsample by these counts. The first call builds the tree; later ones leave it alone."""
        first = self.needs_token_counts
        self.objective.counts.copy_(resized(counts, len(self.objective.counts)))
        if first and isinstance(self.objective, HuffmanTree):
            self.objective.rebuild()

    def keep_probabilities(self, fragments: Tensor | None = None) -> Tensor:
        """[vocab] chances to survive subsampling, by the formula of the authors' program.

        The tokens marked as `fragments` are first thinned to `fragment_share`, but never to less than a few in a pass.
        """
        counts = self.objective.counts.float()
        shares = torch.ones_like(counts)
        if fragments is not None:
            shares = shares.where(~fragments.to(counts.device), (_FEW / counts).clamp(self.config.fragment_share, 1))
        if not self.config.subsample:
            return shares
        ratio = self.config.subsample * (shares * counts).sum() / (shares * counts)
        return shares * (ratio.sqrt() + ratio).clamp(max=1)

    def draw_reach(self, input_ids: Tensor) -> Tensor:
        window = self.config.window
        return torch.randint_like(input_ids, 1 if self.config.shrink_windows else window, window + 1)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        labels: Tensor | None = None,
        reach: Tensor | None = None,
        negatives: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        **kwargs: object,
    ) -> Word2VecOutput:
        """Return the loss per centre word. `labels` are the centres: `input_ids`, with -100 at those to leave out.

        `reach` [batch, tokens] and `negatives` [batch, tokens, negatives] are drawn here unless they are given.
        """
        window, real = self.config.window, real_tokens(input_ids, attention_mask)
        labels = (input_ids if labels is None else labels).masked_fill(~real, IGNORED)
        if reach is None:
            reach = self.draw_reach(input_ids)

        def around(values: Tensor) -> Tensor:  # [batch, tokens] -> [batch, tokens, 2 window + 1]
            return F.pad(values, (window, window)).unfold(1, 2 * window + 1, 1)

        distance = torch.arange(-window, window + 1, device=input_ids.device).abs()
        in_window = around(real) & (distance > 0) & (distance <= reach[..., None]) & (labels != IGNORED)[..., None]
        h = self.backbone.word_vectors(around(input_ids))  # [batch, tokens, contexts, hidden]
        if self.config.architecture == "cbow":
            h = (h * in_window[..., None]).sum(2, keepdim=True)
            if self.config.context_pooling == "mean":
                h = h / in_window.sum(2).clamp(min=1)[..., None, None]
            in_window = in_window.any(2, keepdim=True)

        rows, signs = self.objective(labels.clamp(min=0), negatives)  # [batch, tokens, decisions]
        scores = h @ F.embedding(rows, self.objective.vectors).mT  # [batch, tokens, contexts, decisions]
        signs = signs[:, :, None] * in_window[..., None]
        token_losses = -(F.logsigmoid(signs * scores.float()) * signs.abs()).sum((2, 3))
        return Word2VecOutput(average(token_losses.sum(), (labels != IGNORED).sum(), num_items_in_batch), token_losses)


class HfpWord2VecForSequenceClassification(SequenceHead):
    config_class, backbone_class = HfpWord2VecConfig, HfpWord2VecModel


class HfpWord2VecForTokenClassification(TokenHead):
    config_class, backbone_class = HfpWord2VecConfig, HfpWord2VecModel


class HfpWord2VecForQuestionAnswering(SpanHead):
    config_class, backbone_class = HfpWord2VecConfig, HfpWord2VecModel
