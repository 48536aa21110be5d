"""What a long row costs follows the tokens that are kept, and its result is that of tokenising it whole."""

import random

import numpy as np
import pytest
import transformers
from toy_tasks import FILLERS, rows, tagging

import hf_pretrain
from hf_pretrain.data.readers.examples import TaggedSentence, TextExample
from hf_pretrain.encoding.network import open_network
from hf_pretrain.runtime.rows import chunks_of


@pytest.mark.parametrize("paired", [False, True])
def test_only_the_start_of_a_long_text_is_tokenised(paired, pretrained):
    codec = open_network(pretrained("bert"), {"data.max_length": 32}).codec
    rng = random.Random(0)
    texts = [" " * gap + " ".join(rng.choices(FILLERS, k=20_000)) for gap in (0, 4600, 20_000)]
    assert [len(clipped) < len(text) for clipped, text in zip(codec.clipped(texts), texts, strict=True)] == [True] * 3
    found, cut = codec.first_windows([TextExample(text, text if paired else None, None, "", None) for text in texts])
    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained("bert"))
    texts = [" ".join(text.split()[:40]) for text in texts]  # the stock call pairs every overflow with every other
    expected = tokenizer(texts, texts if paired else None, truncation=True, max_length=32)["input_ids"]
    assert [item["input_ids"].tolist() for item in found.features] == expected
    assert (found.counts.truncated, cut) == (3, [0, 1, 2])


def test_a_long_row_is_tagged_a_section_at_a_time(pretrained, tmp_path, monkeypatch):
    settings = {"training.max_steps": 2, "model.paper_heads": True, "model.task_encoder": False}
    hf_pretrain.finetune("tagging", pretrained("word2vec"), tmp_path, train=rows(tagging, 20, 0), settings=settings)
    network = open_network(tmp_path, {})
    row = TaggedSentence(random.Random(0).choices(FILLERS, k=700), ["O"] * 700, "")
    [whole] = network.logits([row])
    for module in ("encoding.tagging", "runtime.feeder_tags"):
        monkeypatch.setattr(f"hf_pretrain.{module}.SECTION_WORDS", 200)
    sizes, windows = [], network.codec.windows
    monkeypatch.setattr(network.codec, "windows", lambda rows: sizes.append(len(rows[0].words)) or windows(rows))
    np.testing.assert_allclose(network.logits([row])[0], whole, atol=1e-6)
    assert sizes == [328, 456, 428, 228]  # each section, with 128 words to either side
    assert [int((item["labels"] >= 0).sum()) for item in network.codec.examples(network.task, [row])[0]] == [
        200,
        200,
        200,
        100,
    ]


def test_long_rows_come_in_small_chunks():
    assert list(map(len, chunks_of([TextExample("a" * 3_000_000, None, None, "", None)] * 5))) == [2, 2, 1]
