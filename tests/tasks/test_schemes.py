import itertools
import re

import numpy as np
import pytest

from hf_pretrain.runtime.schemes import Grammar

# Each scheme's tags, and its sentences as a regular expression over the tags' first and last letters.
SCHEMES = [
    (["O", "B-x", "I-x", "B-y", "I-y"], r"(OO|Bx(Ix)*|By(Iy)*)*"),
    (["B-x", "M-x", "E-x", "S-x", "B-y", "E-y", "O"], r"(OO|Sx|Bx(Mx)*Ex|ByEy)*"),
]


@pytest.mark.parametrize(("tags", "pattern"), SCHEMES)
def test_decoding_finds_the_best_of_all_well_formed_sequences(tags, pattern):
    grammar, rng = Grammar(tags), np.random.default_rng(0)
    every = list(itertools.product(range(len(tags)), repeat=4))
    legal = [ids for ids in every if re.fullmatch(pattern, "".join(tags[i][0] + tags[i][-1] for i in ids))]
    assert [ids for ids in every if grammar.accepts(ids)] == legal
    for logits in rng.normal(size=(30, 4, len(tags))):
        assert tuple(grammar.best(logits)) == max(legal, key=lambda ids: logits[range(4), ids].sum())
    assert grammar.best(np.zeros((0, len(tags)))) == []
