"""The commands. Each is a thin shell over the public function of the same name."""

import argparse
import errno
import io
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

import hf_pretrain
from hf_pretrain.cli import explore, printing, process
from hf_pretrain.cli.examples import with_example
from hf_pretrain.cli.keys import refuse_unknown_keys
from hf_pretrain.messages import UserError, log
from hf_pretrain.storage import output_path
from hf_pretrain.training.recipe import Recipe, built_in_recipes, find_recipe

_BROKEN_PIPE = 141  # as a shell reports one. Exit 0 would promise that the output exists.
_TEXT = "files, folders, globs, - for standard input, or a Hub dataset id"
_CHECKPOINT = "a folder or a Hub id"
_TASKS = "classification, regression, nli, tagging, qa"
_RECIPES = {
    "pretrain": "nnlm, word2vec, glove, elmo, bert, gpt, embedding, or another that `hf-pretrain recipes` lists",
    "finetune": f"the task: {_TASKS}, glue, or one of GLUE's, such as glue/sst2",
    "distill": f"the task: {_TASKS} or embedding",
    "compare": f"the task: {_TASKS}",
}
_VALID = "labelled data to score on (default: a part of the training data)"
_CLASSES = "for a sentence encoder: a class name a line, or a table of label and description"
_TEST = "labelled data to score on at the end, which chooses nothing"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="hf-pretrain", description="Pre-train and fine-tune NNLM, word2vec, GloVe, ELMo, BERT and GPT."
    )
    parser.add_argument("--version", action="version", version=version("hf-pretrain"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, run: Callable[[argparse.Namespace], None], summary: str, *shared: str
    ) -> Callable[..., object]:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False, **with_example(name))
        sub.set_defaults(run=run)
        if "recipe" in shared:
            sub.add_argument("recipe", metavar="RECIPE", help=f"{_RECIPES[name]}; or a YAML file")
        if "model" in shared:
            sub.add_argument("--model", required=True, metavar="CHECKPOINT", help=_CHECKPOINT)
        if "output" in shared:
            sub.add_argument("--output", required=True, metavar="DIR", help="where the result is saved")
        if "output" in shared or "overwrite" in shared:
            sub.add_argument("--overwrite", action="store_true", help="replace what an earlier run left there")
        if "set" in shared:
            sub.add_argument(
                "--set", nargs="+", action="extend", default=[], metavar="SECTION.KEY=VALUE", help="change a setting"
            )
        return sub.add_argument

    many = {"nargs": "+", "action": "extend"}
    add = command("demo", _demo, "Take all six models from text to a classifier, in a few minutes.", "overwrite")
    add("--output", default="runs/demo", metavar="DIR", help="where the runs are saved (default: %(default)s)")
    add("--data", **many, metavar="TEXT", help="your own text or labelled rows (default: some libraries' docstrings)")

    add = command("recipes", _recipes, "List the recipes, or print one to copy and edit.")
    add("name", nargs="?", metavar="NAME")

    add = command("tokenizer", _tokenizer, "Train a WordPiece tokenizer.", "output", "set")
    add("--data", **many, required=True, metavar="TEXT", help=_TEXT)

    add = command("pretrain", _pretrain, "Pre-train a model on text.", "recipe", "output", "set")
    add("--data", **many, required=True, metavar="TEXT", help=_TEXT)
    add("--valid", **many, metavar="TEXT", help="held-out text (default: a part of --data)")
    add("--tokenizer", metavar="DIR", help="use this tokenizer (default: train one)")
    add("--from", dest="start_from", metavar="CHECKPOINT", help="continue this checkpoint")

    add = command("finetune", _finetune, "Fine-tune a model on a task.", "recipe", "output", "set")
    add("--model", required=True, metavar="CHECKPOINT_OR_FAMILY", help=f"{_CHECKPOINT}, or a family such as word2vec")
    add("--data", metavar="FOLDER_OR_HUB_ID", help="a dataset with its splits (default for GLUE: the Hub's)")
    add("--train", **many, metavar="FILE", help="labelled training data")
    add("--valid", **many, metavar="FILE", help=_VALID)
    add("--test", **many, metavar="FILE", help=_TEST)
    add("--corpus", **many, metavar="TEXT", help="unlabelled text of the same domain, to learn from too")
    add("--classes", metavar="FILE", help=_CLASSES)
    add("--seeds", **many, type=int, metavar="N", help="run with so many seeds, or with these, and give the mean")

    add = command("distill", _distill, "Teach a small model what a large one answers.", "recipe", "output", "set")
    add("--teacher", required=True, metavar="CHECKPOINT", help=_CHECKPOINT)
    add("--model", required=True, metavar="CHECKPOINT_OR_FAMILY", help="the student, such as word2vec")
    add("--train", **many, metavar="FILE", help="labelled training data; needless if the teacher has its head")
    add("--corpus", **many, metavar="TEXT", help="unlabelled rows for the teacher (default: the training text)")
    add("--classes", metavar="FILE", help=_CLASSES)
    add("--valid", **many, metavar="FILE", help=_VALID)
    add("--test", **many, metavar="FILE", help=_TEST)

    summary = "Choose the rows to label next, or find wrong labels."
    add = command("review", _review, summary, "model", "overwrite", "set")
    add("--corpus", **many, metavar="TEXT", help="unlabelled rows, of which to write those most worth labelling")
    add("--train", **many, metavar="FILE", help="labelled rows, of which to write those most likely to be wrong")
    add("--output", required=True, metavar="FILE", help=".xlsx, .csv, .tsv, .jsonl or .parquet")
    add("--rows", type=int, default=100, metavar="N", help="the most rows to write (default: %(default)s)")

    add = command("evaluate", _evaluate, "Score a model on labelled data, text or a word benchmark.", "model", "set")
    add("--data", **many, required=True, metavar="FILE", help=_TEXT)
    add("--json", action="store_true", help="print JSON, shaped like results.json")
    add("--abstain", type=float, metavar="SHARE", help="score abstaining, on rows of known and unknown classes")
    add("--int8", action="store_true", help="score the model in 8-bit integers, beside float32")

    add = command("predict", _predict, "Give a result for each input.", "model", "overwrite", "set")
    add("--data", **many, required=True, metavar="FILE", help=_TEXT)
    add("--output", metavar="FILE", help=".csv, .tsv, .xlsx, .jsonl, .parquet or .npy (default: print JSON Lines)")
    add("--top-k", type=int, metavar="K", help="give the K best classes or answers")
    add("--abstain", type=float, metavar="SHARE", help="give no label to unfamiliar texts, and to this share of others")
    add("--int8", action="store_true", help="multiply 8-bit integers, which is faster on a CPU and a little less exact")

    add = command("import", _import, "Convert published weights or word vectors to a checkpoint.", "output", "set")
    add("source", metavar="SOURCE", help="stock BERT or GPT-2, ELMo's HDF5 file, or a file of word vectors")

    add = command("export", _export, "Write a model in a standard format.", "model", "overwrite")
    add("--format", required=True, help="word2vec, word2vec-binary, glove, transformers, onnx or model2vec")
    add("--output", required=True, metavar="PATH")
    add("--int8", action="store_true", help="for onnx: store and multiply 8-bit integers")
    add("--data", **many, metavar="FILE", help="for onnx: labelled rows to score the graph on, beside the checkpoint")

    add = command("push", _push, "Upload a checkpoint or an export to the Hub in one commit.", "model")
    add("repo_id", metavar="REPO_ID", help="owner/name")
    add("--public", action="store_true", help="make a new repository public (default: private)")
    add("--private", action="store_true", help="refuse a repository that exists and is public")

    add = command("compare", _compare, "Find the cheapest model that is good enough.", "recipe", "output", "set")
    add("--train", **many, required=True, metavar="FILE", help="labelled training data")
    add("--valid", **many, metavar="FILE", help=_VALID)
    add("--corpus", **many, metavar="TEXT", help="text to pre-train on (default: that of the training data)")
    add("--models", **many, metavar="CHECKPOINT", help="checkpoints, or families to pre-train (default: the six)")
    add("--teacher", metavar="CHECKPOINT", help="rank this too, and each model as its student")
    add("--test", **many, metavar="FILE", help=_TEST)
    add("--minutes", type=float, help="of pre-training for each (default: training.max_minutes, or else 2)")
    add("--no-random-twins", dest="random_twins", action="store_false", help="do not fine-tune from random weights too")

    summary = "Look inside a model: its words, senses, attention and writing."
    explore.add_views(commands.add_parser("explore", help=summary, description=summary, **with_example("explore")))
    return parser


def _settings(arguments: argparse.Namespace) -> dict[str, str]:
    for setting in arguments.set:
        if "=" not in setting:
            raise UserError(f"--set {setting} has no value. Write it as section.key=value.")
    return dict(setting.split("=", 1) for setting in arguments.set)


def _options(arguments: argparse.Namespace, *single: str) -> dict[str, Any]:
    """Return a command's arguments as its function takes them. Of those named in `single`, one value is no list."""
    options = {name: value for name, value in vars(arguments).items() if name not in ("run", "set", "json")}
    options |= {name: values[0] for name in single if (values := options[name]) and len(values) == 1}
    return options | ({"settings": _settings(arguments)} if "set" in arguments else {})


def _demo(arguments: argparse.Namespace) -> None:
    printing.print_demo(hf_pretrain.demo(**_options(arguments)), Path(arguments.output))


def _recipes(arguments: argparse.Namespace) -> None:
    if arguments.name is None:
        printing.print_recipes(built_in_recipes())
    else:
        print(find_recipe(arguments.name).read_text("utf-8"), end="")


def _tokenizer(arguments: argparse.Namespace) -> None:
    tokenizer = hf_pretrain.train_tokenizer(**_options(arguments))
    print(f"A tokenizer of {len(tokenizer):,} tokens is in {arguments.output}.")


def _pretrain(arguments: argparse.Namespace) -> None:
    printing.print_results(hf_pretrain.pretrain(**_options(arguments)))
    log.info(f"The model is in {arguments.output}.")


def _finetune(arguments: argparse.Namespace) -> None:
    results = hf_pretrain.finetune(**_options(arguments, "train", "valid", "test", "corpus", "seeds"))
    if "seeds" in results:
        printing.print_seeds(results)
    else:
        (printing.print_glue if "tasks" in results else printing.print_results)(results)
    log.info(f"The {'models are' if results.keys() & {'seeds', 'tasks'} else 'model is'} in {arguments.output}.")


def _distill(arguments: argparse.Namespace) -> None:
    printing.print_distillation(hf_pretrain.distill(**_options(arguments, "train", "corpus", "valid", "test")))
    log.info(f"The student is in {arguments.output}.")


def _review(arguments: argparse.Namespace) -> None:
    path = hf_pretrain.review(**_options(arguments, "corpus", "train"))
    step = "Fill in their labels, and add the file to --train" if arguments.corpus else "Likely errors come first"
    print(f"The rows are in {path}. {step}.")


def _evaluate(arguments: argparse.Namespace) -> None:
    results = hf_pretrain.evaluate(**_options(arguments, "data"))
    (printing.print_json if arguments.json else printing.print_results)(results)


def _predict(arguments: argparse.Namespace) -> None:
    predictions = hf_pretrain.predict(**_options(arguments, "data"))
    if arguments.output is not None:
        log.info(f"The predictions are in {predictions}.")
        return
    for prediction in predictions:
        printing.print_json(prediction)
        if arguments.data == ["-"]:  # whose writer may be waiting for this answer
            sys.stdout.flush()


def _import(arguments: argparse.Namespace) -> None:
    print(hf_pretrain.import_model(**_options(arguments)))


def _export(arguments: argparse.Namespace) -> None:
    print(hf_pretrain.export_model(**_options(arguments, "data")))


def _push(arguments: argparse.Namespace) -> None:
    if arguments.public and arguments.private:
        raise UserError("Give --public or --private, not both.")
    private = arguments.private if arguments.public or arguments.private else None
    print(hf_pretrain.push(arguments.model, arguments.repo_id, private=private))


def _compare(arguments: argparse.Namespace) -> None:
    results = hf_pretrain.compare(**_options(arguments, "train", "valid", "test"))
    printing.print_comparison(results, output_path(arguments.output))
    log.info(f"The report is {Path(arguments.output, 'report.html')}.")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    process.set_up()
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # as JSON Lines are, on any system
    if arguments.run in (_pretrain, _finetune):
        process.silence_other_ranks()
    try:
        if hasattr(arguments, "recipe"):
            refuse_unknown_keys(Recipe.load(arguments.recipe, _settings(arguments)), getattr(arguments, "model", None))
        elif arguments.run in (_tokenizer, _review, _evaluate, _predict):
            refuse_unknown_keys(Recipe.of("settings", _settings(arguments)), None)
        arguments.run(arguments)
        sys.stdout.flush()
    except UserError as error:
        process.say(f"error: {error}")
        return 1
    except OSError as error:
        closed_on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
        if error.errno == errno.EPIPE or (closed_on_windows and arguments.run is _predict):  # `predict | head`
            process.close_quietly(sys.stdout)
            return _BROKEN_PIPE if getattr(arguments, "output", None) or arguments.run is _push else 0
        if error.errno not in (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.ENOTDIR, errno.ENOENT, errno.EEXIST):
            raise
        process.say(f"error: {error.filename or 'writing'}: {error.strerror}. Check the path and the disk.")
        return 1
    except KeyboardInterrupt:
        process.say("Interrupted. The same command, without --overwrite, resumes a run from its last checkpoint.")
        return 130
    return 0


def run() -> NoReturn:
    process.run_and_exit(main)
