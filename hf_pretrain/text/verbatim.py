"""The tokens that someone else's tokenizer gives each whole document. Many depend on the white space around them."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from transformers import PreTrainedTokenizerFast

from hf_pretrain.runtime import chinese
from hf_pretrain.text.chunks import Chunker, blocks
from hf_pretrain.text.corpus import Boundary, VerbatimCorpus
from hf_pretrain.text.encoder import Sentences
from hf_pretrain.text.tokenizer import our_fields, plain_backend

_SENTENCE_END = re.compile(r"\n+|[.!?](?= )|[。！？]")  # roughly, since it only says where text may be held out


def verbatim_sentences(corpus: VerbatimCorpus, tokenizer: PreTrainedTokenizerFast) -> Iterator[Sentences]:
    """Yield the sentences of a corpus, a block at a time. Words are not told apart: each token is said to begin one."""
    backend, segment = plain_backend(tokenizer), chinese.segmenter(our_fields(tokenizer).get("segmenter"))
    backend.encode_special_tokens = True  # "<mask>" in a corpus is text
    chunker = Chunker(backend)
    for block in blocks(corpus):
        firsts = [i for i, passage in enumerate(block) if i == 0 or passage.boundary is Boundary.DOCUMENT]
        texts = [segment("".join(text for text, _ in block[i:j])) for i, j in pairwise([*firsts, len(block)])]
        ids: list[int] = []
        starts, sentences, boundaries = [], [], []
        encodings = backend.encode_batch(texts, add_special_tokens=False)
        for first, text, encoding in zip(firsts, texts, encodings, strict=True):
            if not (places := [start for start, _ in encoding.offsets]):
                continue
            cuts = sorted({bisect_left(places, end.end()) for end in _SENTENCE_END.finditer(text)} - {0, len(places)})
            starts += [len(ids) + cut for cut in (0, *cuts)]
            sentences += [text[i:j] for i, j in pairwise([0, *(places[cut] for cut in cuts), len(text)])]
            boundaries += [block[first].boundary, *[Boundary.SENTENCE] * len(cuts)]
            ids += encoding.ids
        if ids:
            counted, opens = chunker(sentences), np.array(boundaries, np.uint8)
            sizes = counted.bytes + (opens == Boundary.DOCUMENT)  # the separator stands for a line feed
            yield Sentences(2 * np.array(ids, np.int32) + 1, np.array([*starts, len(ids)]), opens, counted.words, sizes)
