"""A run's output folder: whether it holds this run or another, where to resume, and what is left in it at the end."""

import json
import math
import os
import platform
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import yaml
from transformers import PreTrainedModel, PreTrainedTokenizerFast

import hf_pretrain.models
from hf_pretrain.messages import UserError, log
from hf_pretrain.training import best
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.card import write_card
from hf_pretrain.training.checkpoint import Checkpoint, save_checkpoint

FORMAT_VERSION = 1
# All that a run writes. --overwrite removes these and nothing else.
OUR_FILES = (
    "results.json run.json recipe.yaml README.md config.json generation_config.json model.safetensors "
    "model-*-of-*.safetensors model.safetensors.index.json tokenizer.json tokenizer_config.json"
).split() + [path.name for path in Path(hf_pretrain.models.__file__).parent.glob("[!_]*.py")]
# Settings that may change between the sittings of one run.
_INCIDENTAL = ("training.threads", "training.logging_", "training.save_", "training.disable_tqdm", "training.report_to")


class OutputFolder:
    """`identity` holds what makes this run the run that it is: its settings, and hashes of its inputs."""

    def __init__(
        self, path: str | os.PathLike[str], identity: dict[str, Any], overwrite: bool, reads: Checkpoint | None = None
    ) -> None:
        self.path, self.overwrite = Path(path), overwrite
        self.identity = json.loads(json.dumps({k: v for k, v in identity.items() if not k.startswith(_INCIDENTAL)}))
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{path} is a file. Give --output a folder.")
        if reads is not None and Path(reads).is_dir() and self._would_remove(Path(reads).resolve()):
            raise UserError(f"{path} holds the checkpoint that this run starts from. Give --output another folder.")
        names = {path.name for path in self._our_files()}
        writing = sorted(name for name in names if name.endswith((".md", ".py")))
        if writing and not names & {"run.json", "model.safetensors", "model.safetensors.index.json"}:
            raise UserError(f"{path} holds no model, but a {writing[0]} that would be lost. Choose another --output.")
        if not overwrite and (difference := self._difference()):
            raise UserError(f"{path} {difference}. Choose another --output, or add --overwrite to replace it.")

    def _would_remove(self, folder: Path) -> bool:
        return folder == self.path.resolve() or folder in [path.resolve() for path in self._our_files()]

    def _our_files(self) -> list[Path]:
        return [path for pattern in OUR_FILES for path in self.path.glob(pattern)] + self._checkpoints()

    def _checkpoints(self) -> list[Path]:
        return [path for path in self.path.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit()]

    def _difference(self) -> str | None:
        present = {path.name for path in self._our_files()}
        if present <= {"run.json"}:  # nothing, or a run that stopped with nothing to lose
            return None
        earlier = _read_json(self.path / "run.json")
        if earlier is None:
            return f"already holds files that this run would replace ({', '.join(sorted(present))})"
        before = earlier.get("identity", {})
        changed = [key for key in {**before, **self.identity} if before.get(key) != self.identity.get(key)]
        return f"holds a different run (it differs in {', '.join(changed[:4])})" if changed else None

    def finished(self) -> dict[str, Any] | None:
        """The results, if this very run has been completed."""
        results = None if self.overwrite else _read_json(self.path / "results.json")
        if results is not None:
            log.info(f"{self.path} holds this run already, finished. Add --overwrite to train it again.")
        return results

    def begin(self) -> Path | None:
        """Claim the folder, once the inputs have proved sound. Returns the checkpoint to resume from, if any."""
        if self.overwrite:
            for path in self._our_files():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self.path / "run.json", {"format_version": FORMAT_VERSION, "identity": self.identity})
        # Trainer writes a checkpoint's state last, so one with a readable state is whole.
        states = {path: _read_json(path / "trainer_state.json") for path in self._checkpoints()}
        steps = {folder: state["global_step"] for folder, state in states.items() if state is not None}
        if not steps:
            (self.path / best.FILE).unlink(missing_ok=True)
        return max(steps, key=steps.__getitem__, default=None)

    def finish(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerFast,
        arguments: RunArguments,
        recipe: dict[str, dict[str, Any]],
        results: dict[str, Any],
    ) -> dict[str, Any]:
        """Save the model with its recipe, card and results. results.json comes last: it marks the run as finished."""
        results = {**results, **_environment(arguments), "format_version": FORMAT_VERSION}
        save_checkpoint(model, tokenizer, self.path)
        (self.path / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True), "utf-8")
        write_card(self.path, model, tokenizer, results)
        write_json(self.path / "results.json", results)
        (self.path / best.FILE).unlink(missing_ok=True)
        if not arguments.save_steps:  # checkpoints that were asked for are kept
            for checkpoint in self._checkpoints():
                shutil.rmtree(checkpoint)
        return json.loads(to_json(results))


def flatten(sections: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}


def to_json(content: Any, indent: int | None = None) -> str:
    """Strict JSON, which has no NaN or infinity: they become null."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [finite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(content), indent=indent, ensure_ascii=False)


def write_json(path: Path, content: Any) -> None:
    scratch = path.with_name(f".{path.name}.unfinished")
    scratch.write_text(to_json(content, indent=2) + "\n", "utf-8")
    scratch.replace(path)


def _read_json(path: Path) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None


def _environment(arguments: RunArguments) -> dict[str, Any]:
    device = arguments.device
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return {
        "versions": {name: version(name) for name in ("hf-pretrain", "torch", "transformers", "tokenizers")}
        | {"python": platform.python_version()},
        "hardware": {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "processor": processor,
            "threads": arguments.threads,
            "precision": "bfloat16" if arguments.bf16 else "float16" if arguments.fp16 else "float32",
        },
    }
