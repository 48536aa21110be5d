"""A checkpoint loads wherever it is moved, with the package or without it, and its card's example runs."""

import json
import shutil

import pytest
import torch
import transformers
from support import model_and_tokenizer, shrunk

from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining.run import pretrain
from hf_pretrain.training.card import parents, write_card

# Run here too, where the package is imported. The seed gives a head that the checkpoint lacks the same weights.
LOAD = """
import json, pathlib, torch, transformers

def outputs(folder, **trust):
    batch = transformers.AutoTokenizer.from_pretrained(folder, **trust)("Cats chase", "zebras.", return_tensors="pt")
    if "glove" in str(folder):
        batch["context_ids"] = batch["input_ids"]
    found = {}
    for name in sorted(json.loads(pathlib.Path(folder, "config.json").read_text())["auto_map"].keys() - {"AutoConfig"}):
        torch.manual_seed(0)
        model = getattr(transformers, name).from_pretrained(folder, **trust)
        found[name] = model(**batch)[0].tolist()
    model.save_pretrained(f"{folder}-again")  # which must carry the code on
    transformers.AutoModelForPreTraining.from_pretrained(f"{folder}-again", **trust)
    return found
"""
WITHOUT_THE_PACKAGE = f"""
import sys
sys.modules["hf_pretrain"] = sys.modules["numba"] = None
{LOAD}
print(json.dumps([outputs(folder, trust_remote_code=True) for folder in sys.argv[1:]]))
"""


def test_moved_checkpoints_load_and_save_again(pretrained, saved, corpus_file, fresh_process, tmp_path):
    pretrain("gpt", corpus_file, tmp_path / "run", settings=shrunk("gpt", {"training.save_steps": 2}))
    sources = {family: pretrained(family) for family in FAMILIES if family != "gpt"}
    sources |= {"gpt": tmp_path / "run/checkpoint-2", "elmo": saved("elmo-characters", "AutoModelForQuestionAnswering")}
    sources["nnlm"] = tmp_path / "by hand"
    for part in model_and_tokenizer("nnlm", corpus_file):
        part.save_pretrained(sources["nnlm"])
    moved = [shutil.copytree(folder, tmp_path / "moved" / family) for family, folder in sources.items()]
    here = {}
    exec(LOAD, here)
    for family, folder, there in zip(sources, moved, fresh_process(WITHOUT_THE_PACKAGE, *moved), strict=True):
        assert there.keys() == FAMILIES[family].family().keys()
        torch.testing.assert_close(there, here["outputs"](folder), atol=1e-6, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_runs_card_reports_its_scores(family, pretrained, run_card):
    card = run_card(pretrained(family))
    tasks = {"AutoModelForCausalLM": "text-generation", "AutoModelForMaskedLM": "fill-mask"}
    offered = [task for auto_class, task in tasks.items() if auto_class in FAMILIES[family].family()]
    assert [card.pipeline_tag] == (offered or ["feature-extraction"])
    metrics = json.loads((pretrained(family) / "results.json").read_text())["metrics"]
    assert {score.metric_type: score.metric_value for score in card.eval_results} == pytest.approx(metrics, abs=1e-4)


@pytest.mark.parametrize(
    ("auto_class", "task"),
    [
        ("AutoModelForSequenceClassification", "text-classification"),
        ("AutoModelForTokenClassification", "token-classification"),
        ("AutoModelForQuestionAnswering", "question-answering"),
    ],
)
def test_a_fine_tuned_card_names_its_task_and_base(auto_class, task, pretrained, saved, run_card):
    folder = saved("elmo-characters", auto_class)
    results = json.loads((pretrained("elmo") / "results.json").read_text()) | parents("ada/elmo")
    results["data"]["valid"] = "`odd`: <b>name</b>\n---"
    model = getattr(transformers, auto_class).from_pretrained(folder)
    write_card(folder, model, transformers.AutoTokenizer.from_pretrained(folder), results)
    card = run_card(folder)
    assert (card.pipeline_tag, card.base_model) == (task, "ada/elmo")
