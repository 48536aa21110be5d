"""A baseline's folder: JSON and safetensors, so that opening one runs no code."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from hf_pretrain import storage
from hf_pretrain.baselines.baseline import Baseline
from hf_pretrain.baselines.kinds import BASELINES
from hf_pretrain.baselines.linear import Linear
from hf_pretrain.baselines.tfidf import Tfidf
from hf_pretrain.data.readers.examples import Row
from hf_pretrain.encoding.kinds import TASKS
from hf_pretrain.encoding.network import read_familiarity
from hf_pretrain.messages import UserError
from hf_pretrain.runtime.runner import Abstainer
from hf_pretrain.tasks.settings import REMEMBERED, TaskSettings
from hf_pretrain.training.arguments import inference_device
from hf_pretrain.training.checkpoint import BASELINE_CONFIG, Checkpoint
from hf_pretrain.training.recipe import Recipe, Settings

_TERMS = "terms.json"
_WEIGHTS = "baseline.safetensors"


def save_baseline(baseline: Baseline[Row], folder: Path) -> None:
    """Write `baseline` to `folder`, whole or not at all."""
    task = baseline.task
    config = {
        "format_version": storage.FORMAT_VERSION,
        "classes": task.classes,
        "problem_type": task.problem_type,
        "pair": baseline.pair,
        "segmenter": baseline.segmenter,
        "data": {name: getattr(task.settings, name) for name in REMEMBERED},
    }
    terms = {name: tfidf.terms for name, tfidf in baseline.vocabularies.items()}
    arrays = {"weights": baseline.linear.weights, "bias": baseline.linear.bias}
    arrays |= {f"idf.{name}": tfidf.idf for name, tfidf in baseline.vocabularies.items()}
    with storage.atomic_write(folder) as scratch:
        scratch.mkdir()
        (scratch / BASELINE_CONFIG).write_text(json.dumps(config, indent=2) + "\n")
        (scratch / _TERMS).write_text(json.dumps(terms))
        (scratch / _WEIGHTS).write_bytes(save(arrays))


def open_baseline(folder: Checkpoint, settings: Settings | None = None) -> Baseline[Any]:
    """Load a saved baseline.

    Args:
        folder: Where it was saved.
        settings: Those that a fine-tuned network takes. They are laid over what the baseline remembers.
    """
    recipe = Recipe.of("inference", settings or {})
    inference_device(recipe)  # which refuses the settings that do not apply
    try:
        baseline = _load(Path(folder))
    except UserError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, SafetensorError) as error:
        raise UserError(
            f"Cannot load the baseline in {folder}: {error}. Delete that folder, and run its `compare` again."
        ) from None
    if isinstance(baseline, Abstainer):
        baseline.checkpoint, baseline.familiarity = folder, read_familiarity(folder)
    return baseline.using(recipe)


def _load(folder: Path) -> Baseline[Any]:
    config = json.loads((folder / BASELINE_CONFIG).read_bytes())
    storage.require_readable(config["format_version"], folder / BASELINE_CONFIG)
    task_class = TASKS[config["data"]["task"]].task
    task = task_class(TaskSettings(**config["data"]), config["classes"], config["problem_type"])

    arrays = load_file(folder / _WEIGHTS)
    terms = json.loads((folder / _TERMS).read_bytes())
    vocabularies = {name: Tfidf(own, arrays[f"idf.{name}"]) for name, own in terms.items()}
    linear = Linear(arrays["weights"], arrays["bias"])
    terms_fit = all(len(tfidf.terms) == len(tfidf.idf) for tfidf in vocabularies.values())
    if not terms_fit or len(linear.bias) != len(task.classes):
        raise ValueError("its files do not belong together")
    return BASELINES[task_class](task, vocabularies, linear, config["pair"], config["segmenter"])
