"""A head stores the pairs of tokens that several rows had, and none from which one row could be read back."""

import itertools
from pathlib import Path

import pytest
from datasets import Dataset
from safetensors.torch import load_file
from toy_tasks import classification, nli, rows
from transformers import AutoTokenizer, TrainerCallback

import hf_pretrain
from hf_pretrain.models.bigrams import bigram_key

RELEASED = Path(__file__).parents[1] / "frozen/format-2"
BRIEF = {"training.max_steps": 2, "data.valid_share": 0}
SECRET = "honey write verse forge mice honey forge write"  # words of the vocabulary, which the toy rows lack


def pairs_of(text, folder):
    ids = AutoTokenizer.from_pretrained(folder)(text, add_special_tokens=False).input_ids
    return {bigram_key(*pair) for pair in itertools.pairwise(ids)}


def stored(folder):
    """The keys of the table, as if all were of a first text."""
    return set((load_file(folder / "model.safetensors")["tfidf.bigram_keys"] // 2 * 2).tolist()) - {0}


@pytest.mark.parametrize("make", [classification, nli])
def test_a_row_counts_once_however_it_is_repeated(make, pretrained, tmp_path):
    def row(text, other):
        is_pair = make is nli
        return (
            {"premise": text, "hypothesis": other, "label": "neutral"} if is_pair else {"text": text, "label": "trade"}
        )

    private = [row(SECRET, "dogs"), row(SECRET, "poets"), row(SECRET.upper(), "the"), row(f" {SECRET}", "soup")]
    train = Dataset.from_list([*rows(make, 30, seed=0), *private, row("mice verse", "a"), row("the mice verse", "b")])
    hf_pretrain.finetune(make.__name__, pretrained("word2vec"), tmp_path, train=train, settings=BRIEF)
    assert not pairs_of(SECRET, tmp_path) & stored(tmp_path)
    assert pairs_of("mice verse", tmp_path) < stored(tmp_path)


def test_a_student_does_not_take_the_crops_of_a_row_for_other_rows(pretrained, tmp_path):
    corpus = Dataset.from_dict({"text": [SECRET, "mice verse", "the mice verse", "cats", "poets"]})
    settings = {"training.max_steps": 2}
    hf_pretrain.distill(
        "classification", RELEASED / "classifier", pretrained("word2vec"), tmp_path, corpus=corpus, settings=settings
    )
    assert not pairs_of(SECRET, tmp_path) & stored(tmp_path)
    assert pairs_of("mice verse", tmp_path) <= stored(tmp_path)


def test_a_released_head_that_is_trained_further_loses_the_pairs_of_single_rows(tmp_path):
    released = RELEASED / "classifier"
    weights = load_file(released / "model.safetensors")
    idf = weights["tfidf.bigram_idf"]
    of_one_row = set(weights["tfidf.bigram_keys"][idf == idf.max()].tolist())
    hf_pretrain.finetune("classification", released, tmp_path, train=RELEASED / "rows.jsonl", settings=BRIEF)
    assert set() < stored(tmp_path) == stored(released) - of_one_row


def test_an_interrupted_run_keeps_the_table_that_it_began_with(pretrained, tmp_path, monkeypatch):
    class Interrupt(TrainerCallback):
        def on_step_begin(self, args, state, control, **kwargs):
            if state.global_step == 1:
                raise KeyboardInterrupt

    def run(**options):
        train, settings = rows(classification, 30, seed=0), BRIEF | {"training.save_steps": 1}
        hf_pretrain.finetune(
            "classification", pretrained("word2vec"), tmp_path, train=train, settings=settings, **options
        )

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("hf_pretrain.finetuning.term_tables._MOST_TERMS", 20)  # as if another release had chosen them
        run(callbacks=[Interrupt()])
    begun = stored(tmp_path / "checkpoint-1")
    run()
    assert stored(tmp_path) == begun
