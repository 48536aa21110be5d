"""Every function that takes a checkpoint reads that argument in the same way."""

import os
import shutil

import pytest
from support import labelled_rows, shrunk, tiny_model

import hf_pretrain as hp

BRIEF = {"training.max_steps": 1}
SPLIT = BRIEF | {"data.valid_share": 0.1}
CALLS = {
    "pretrain": lambda model: hp.pretrain("gpt", "~/text.txt", "~/out", start_from=model, settings=BRIEF),
    "tokenizer": lambda model: hp.pretrain("gpt", "~/text.txt", "~/out", tokenizer=model, settings=shrunk("gpt")),
    "finetune": lambda model: hp.finetune("classification", model, "~/out", train="~/rows.jsonl", settings=SPLIT),
    "compare": lambda model: hp.compare("classification", "~/rows.jsonl", "~/out", models=[model], settings=SPLIT),
    "evaluate": lambda model: hp.evaluate(model, "~/text.txt"),
    "predict": lambda model: list(hp.predict(model, iter(["cats"]))),
    "export": lambda model: hp.export_model(model, "glove", "~/out.txt"),
    "neighbors": lambda model: hp.neighbors(model, "cats"),
    "generate": lambda model: hp.generate(model, "The", tokens=2),
    "attention": lambda model: hp.attention(model, "The cats"),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_tilde_is_the_home_folder_and_a_loaded_model_is_refused(name, pretrained, corpus_file, tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(tmp_path))
    shutil.copytree(pretrained("gpt"), tmp_path / "model")
    shutil.copyfile(corpus_file, tmp_path / "text.txt")
    (tmp_path / "rows.jsonl").write_text(labelled_rows(40))
    with pytest.raises(hp.UserError, match="not a HfpGptModel"):
        CALLS[name](tiny_model("gpt", "AutoModel"))
    assert CALLS[name]("~/model")


def test_a_second_tokenizer_beside_a_checkpoints_own_is_refused(pretrained):
    with pytest.raises(hp.UserError, match="has its own tokenizer"):
        hp.answer_question(pretrained("gpt"), "Who?", "The cats.", tokenizer=object())
