"""Every command in the READMEs, the manual and `--help` runs, briefly, on toy files of the names that it uses."""

import glob
import gzip
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import transformers
from hub.stand_in import USER
from support import WIDTH, corpus_text, shrunk
from toy_glue import shorten_suite, write_glue
from toy_tasks import classification, nli, rows, tagging

import hf_pretrain
from hf_pretrain.cli.examples import EXAMPLES
from hf_pretrain.cli.main import main
from hf_pretrain.tour.docstrings import paragraphs
from hf_pretrain.training.sentence_modules import write_modules

CHECKOUT = Path(__file__).parents[2]
HELP = Path("--help")
WORDS = "A man, a king, a woman and a queen sat by the river bank. 足球 比赛\n"
BRIEFLY = {
    "pretrain": f"--overwrite --set training.max_steps=2 model.hidden_size={WIDTH}",
    "finetune": "--set training.max_steps=2 data.folds=0",
    "compare": f"--minutes 0.002 --models gpt --set training.max_steps=2 data.folds=0 model.hidden_size={WIDTH}",
    "distill": f"--set training.max_steps=2 model.hidden_size={WIDTH}",
    "import": "--overwrite",
}


def examples(page):
    """In order: each command, and the Python, but for that which has a test of its own."""
    if page == HELP:
        yield from (f"hf-pretrain {each}".replace("\\\n", "") for name, each in EXAMPLES.items() if name != "demo")
        return
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8").replace("\\\n", ""), re.S):
        if language == "python" and page.name != "python.md":
            yield block
        yield from re.findall(r"^hf-pretrain (?!demo).*", block, re.M)


PAGES = [page for page in [HELP, *CHECKOUT.glob("README*.md"), *CHECKOUT.glob("docs/**/*.md")] if any(examples(page))]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, text = tmp_path_factory.mktemp("manual"), corpus_text(20) + WORDS * 9
    sentences = [zip(row["tokens"], row["tags"], strict=True) for row in rows(tagging, 80, seed=0)]
    tagged = ["".join(f"{word} {tag}\n" for word, tag in each) for each in sentences]
    contents = {
        "corpus/all.txt wikipedia.txt": text,
        "new.txt new-reviews.txt texts.txt": "\n".join(rows(classification, 60, seed=2)["text"]),
        "classes.txt": "animal\ntrade\n",
        "train.conll": "\n".join(tagged[:40]),
        "dev.conll": "\n".join(tagged[40:]),
        "questions-words.txt": ": people\nman king woman queen\n",
        "wordsim353.tsv": "cats\tdogs\t8\nking\tqueen\t9\ncats\tsoup\t1\n",
    }
    (folder / "corpus").mkdir()
    for names, content in contents.items():
        for name in names.split():
            (folder / name).write_text(content, "utf-8")
    for name in ("train-00.txt.gz", "valid.txt.gz"):
        (folder / name).write_bytes(gzip.compress(text.encode()))
    for seed, name in enumerate(["reviews.csv", "more-reviews.csv"]):
        rows(classification, 60, seed).to_csv(folder / name)
    for seed, name in enumerate(["train.jsonl", "dev.jsonl"]):
        rows(classification, 60, seed).to_json(folder / name)
    for seed, name in enumerate(["SICK_train.txt", "SICK_trial.txt"]):
        rows(nli, 60, seed).to_csv(folder / name, sep="\t")
    (demo := folder / "runs/demo/data").mkdir(parents=True)
    found = [each for each in paragraphs() if len(each.text) < 200][::20]
    for name, chosen in {"train": found[::2], "labelled": found[::4], "valid": found[1::16]}.items():
        lines = (json.dumps({"text": each.text, "label": each.label}) + "\n" for each in chosen)
        (demo / f"{name}.jsonl").write_text("".join(lines))
    [annotated] = re.findall(r"```json\n(.*?)```", (CHECKOUT / "README.zh.md").read_text("utf-8"), re.S)
    (folder / "标注.jsonl").write_text("".join(annotated.replace("写作", f"写作{n}") for n in range(20)), "utf-8")
    (folder / "新闻.txt").write_text("鲁迅在北京写作，老舍在济南看足球比赛。\n" * 20, "utf-8")
    for name, page in {"tickets.csv": "README.md", "libraries.csv": "docs/tutorials/classifier.md"}.items():
        [table] = re.findall(r"```csv\n(.*?)```", (CHECKOUT / page).read_text("utf-8"), re.S)
        (folder / name).write_text(table)
    write_glue(folder / "glue_data")
    for family in ("word2vec", "glove", "bert", "gpt"):
        settings = shrunk(family, {"tokenizer.chinese": "words", "data.max_length": 64})
        hf_pretrain.pretrain(family, folder / "wikipedia.txt", folder / "runs" / family, settings=settings)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "runs/bert")
    size = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    stock = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=len(tokenizer), **size))
    ids = "google-bert/bert-base-uncased distilbert/distilbert-base-uncased sentence-transformers/all-MiniLM-L6-v2"
    for name in ["google-bert/bert-base-cased", *ids.split()]:
        stock.save_pretrained(folder / name)  # a folder stands in for the Hub id of its name
        tokenizer.save_pretrained(folder / name)
    hf_pretrain.import_model(folder / name, folder / "runs/bert-base")
    write_modules(folder / name, WIDTH)
    return folder


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_examples_run(page, files, hub, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    shorten_suite(monkeypatch)
    names = {}
    for example in examples(page):
        if not example.startswith("hf-pretrain"):
            exec(example, names)
            continue
        _, command, *words = shlex.split(example.replace("your-name", USER).replace("MODEL", "bert"), comments=True)
        words = [path for word in words for path in glob.glob(word) or [word]]  # noqa: PTH207
        if words[0].startswith("glue") and "--data" not in words:
            words += ["--data", "glue_data"]
        brief = [each for each in BRIEFLY.get(command, "").split() if "--from" not in words or "model." not in each]
        assert main([command, *words, *brief]) == 0, example
        printed = capsys.readouterr()
        assert printed.out or "The predictions are in" in printed.err, example
        assert "failed" not in printed.out + printed.err, example  # `compare` goes on without such a model
