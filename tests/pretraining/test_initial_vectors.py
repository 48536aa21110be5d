"""A table starts from skip-gram's vectors, a file's or a checkpoint's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import pdist
from support import WIDTH, assert_same_weights, shrunk
from transformers import AutoModel, AutoTokenizer

import hf_pretrain
from hf_pretrain import UserError
from hf_pretrain.models import FAMILIES
from hf_pretrain.training.progress import StatusLine

WORDS = ["cats", "dogs", "bees", "poets", "cooks", "judges"]
STILL = {"training.max_steps": 1, "training.learning_rate": 1e-9, "training.warmup_steps": 10**6}


def vectors_of(folder, words=WORDS):
    ids = AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids(words)
    return AutoModel.from_pretrained(folder).word_vectors(torch.tensor(ids)).detach()


def write_vectors(path, width):
    """The first three words lie together, and so do the last three. The file spells them with capitals."""
    random = np.random.default_rng(0)
    values = np.repeat(random.normal(size=(2, width)), 3, axis=0) + random.normal(0, 0.1, (6, width))
    path.write_text(
        "".join(f"{word.title()} {' '.join(map(str, row))}\n" for word, row in zip(WORDS, values, strict=True))
    )
    return values


@pytest.mark.parametrize("width", [WIDTH // 2, WIDTH, 3 * WIDTH])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_starts_from_a_file_of_any_width(family, width, corpus_file, tmp_path):
    values = write_vectors(tmp_path / "vectors.txt", width)
    settings = shrunk(family, STILL | {"training.initial_vectors": str(tmp_path / "vectors.txt")})
    hf_pretrain.pretrain(family, corpus_file, tmp_path / "run", settings=settings)
    found = vectors_of(tmp_path / "run")
    assert np.corrcoef(pdist(found), pdist(values))[0, 1] > 0.98
    if width == WIDTH and family in ("word2vec", "glove"):
        np.testing.assert_allclose(found, values, atol=1e-4)


def test_a_checkpoint_with_another_tokenizer_gives_its_words(pretrained, corpus_file, tmp_path):
    settings = shrunk("word2vec", STILL | {"training.initial_vectors": str(pretrained("gpt"))})
    hf_pretrain.pretrain("word2vec", corpus_file, tmp_path, settings=settings)
    torch.testing.assert_close(vectors_of(tmp_path), vectors_of(pretrained("gpt")), atol=1e-4, rtol=0)


def test_skipgram_brings_together_the_words_that_stand_in_one_place(tmp_path):
    random = np.random.default_rng(0)
    lines = [
        f"wild {random.choice(WORDS[:3])} roam" if n % 2 else f"paid {random.choice(WORDS[3:])} work"
        for n in range(20_000)
    ]
    settings = shrunk("gpt", STILL | {"training.per_device_train_batch_size": 1000})
    hf_pretrain.pretrain("gpt", iter(lines), tmp_path, settings=settings)
    unit = F.normalize(vectors_of(tmp_path), dim=1)
    cosines = unit @ unit.T
    assert min(cosines[:3, :3].min(), cosines[3:, 3:].min()) > cosines[:3, 3:].max() + 0.2


def test_a_run_on_several_threads_still_repeats(corpus_file, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_pretrain.pretraining.initial_vectors._LEAST_SKIPGRAM_TOKENS", 0)
    for name in "ab":
        hf_pretrain.pretrain("nnlm", corpus_file, tmp_path / name, settings=shrunk("nnlm", {"training.threads": 2}))
    assert_same_weights(*(AutoModel.from_pretrained(tmp_path / name) for name in "ab"))


def test_a_very_short_text_starts_as_if_no_vectors_were_asked_for(corpus_file, tmp_path):
    for source in ("word2vec", None):
        settings = shrunk("gpt", {"training.initial_vectors": source})
        hf_pretrain.pretrain("gpt", corpus_file, tmp_path / str(source), settings=settings)
    assert_same_weights(*(AutoModel.from_pretrained(tmp_path / name) for name in ("word2vec", "None")))


def test_the_start_is_taken_out_of_the_time_budget(corpus_file, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_pretrain.pretraining.run.init_embeddings", lambda *_: 59.9)
    settings = shrunk("gpt", {"training.max_steps": 10**6, "training.max_minutes": 1})
    results = hf_pretrain.pretrain("gpt", corpus_file, tmp_path, settings=settings)
    assert results["seconds"] >= 60
    assert results["steps"] < 1000


def test_the_time_that_is_left_is_reckoned_from_the_steps_alone(corpus_file, tmp_path, monkeypatch):
    shown = []
    monkeypatch.setattr("hf_pretrain.pretraining.run.init_embeddings", lambda *_: 3600.0)
    monkeypatch.setattr(StatusLine, "show", lambda _, progress, seconds, figures: shown.append(seconds))
    hf_pretrain.pretrain("gpt", corpus_file, tmp_path, settings=shrunk("gpt", {"training.max_minutes": 100}))
    assert 0 < max(shown) < 600


def test_other_vectors_make_another_run(corpus_file, tmp_path):
    settings = shrunk("nnlm", {"training.initial_vectors": str(tmp_path / "vectors.txt")})
    write_vectors(tmp_path / "vectors.txt", 4)
    hf_pretrain.pretrain("nnlm", corpus_file, tmp_path / "run", settings=settings)
    write_vectors(tmp_path / "vectors.txt", 5)
    with pytest.raises(UserError, match=r"differs in training\.initial_vectors"):
        hf_pretrain.pretrain("nnlm", corpus_file, tmp_path / "run", settings=settings)


def test_vectors_that_cannot_be_used_are_refused(pretrained, corpus_file, tmp_path):
    (foreign := tmp_path / "foreign.txt").write_text("足球 1 2\n篮球 2 1\n", "utf-8")
    for recipe, source, start_from, message in [
        ("gpt", foreign, None, "hardly any of this text's words"),
        ("gpt", tmp_path / "absent.txt", None, "no folder or file"),
        ("gpt", "word2vec", pretrained("gpt"), "the table is the checkpoint's"),
        ("elmo-paper", "word2vec", None, "has no table"),
    ]:
        settings = shrunk(recipe, {"training.initial_vectors": str(source)})
        with pytest.raises(UserError, match=message):
            hf_pretrain.pretrain(recipe, corpus_file, tmp_path / "run", start_from=start_from, settings=settings)


def test_under_sgd_the_table_is_not_scaled_to_the_rate(corpus_file, tmp_path):
    write_vectors(tmp_path / "vectors.txt", WIDTH)
    settings = STILL | {"training.optim": "sgd", "training.embedding_learning_rate": 0.5}
    settings |= {"training.initial_vectors": str(tmp_path / "vectors.txt"), "training.muon_learning_rate": None}
    hf_pretrain.pretrain("gpt", corpus_file, tmp_path / "run", settings=shrunk("gpt", settings))
    assert vectors_of(tmp_path / "run").std() == pytest.approx(0.05, rel=0.2)  # the recipe's initializer_range
