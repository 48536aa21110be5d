"""A run's output folder: whether it holds this run or another, where to resume, and what is left in it at the end."""

import json
import os
import platform
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import torch
import yaml
from filelock import FileLock, Timeout
from transformers import PreTrainedModel, PreTrainedTokenizerFast

import hf_pretrain.models
from hf_pretrain import storage
from hf_pretrain.messages import UserError, log
from hf_pretrain.storage import write_json
from hf_pretrain.text.tokenizer import fingerprint
from hf_pretrain.training import best, processes, resuming
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.card import write_card
from hf_pretrain.training.checkpoint import Checkpoint, load_tokenizer, save_checkpoint
from hf_pretrain.training.processes import on_main_process

# All that a run writes. --overwrite removes these and nothing else.
OUR_FILES = (
    "results.json run.json recipe.yaml README.md config.json generation_config.json model.safetensors "
    "model-*-of-*.safetensors model.safetensors.index.json tokenizer.json tokenizer_config.json "
    "modules.json 1_Pooling"
).split() + [path.name for path in Path(hf_pretrain.models.__file__).parent.glob("[!_]*.py")]
# Settings that may change when a run is resumed.
_INCIDENTAL = (
    *(f"training.{start}" for start in ("threads", "logging_", "save_", "disable_tqdm", "report_to", "dataloader_")),
    "training.license",
    "training.language",
    "data.counts_megabytes",
)
# These sections are recorded whole, so a key that only one side has was added by a later release, at its old behaviour.
_RESOLVED = ("model.", "tokenizer.", "data.")
OPTIONAL_STAGE = "the pre-training's "  # starts the keys that are compared only if both runs have them


class OutputFolder:
    """A context that keeps other runs out. `identity` holds this run's settings, and hashes of its inputs. Its keys
    are shown to the user and stored in run.json, so they cannot be reworded.

    `reads` are the checkpoints that the run needs, and `writes` are the patterns of all that it leaves.
    `implied_in_format_1` are the defaults that an identity of that format held, though the user had not given them.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        identity: dict[str, Any],
        overwrite: bool,
        reads: Iterable[Checkpoint | None] = (),
        writes: Collection[str] = OUR_FILES,
        implied_in_format_1: Mapping[str, Any] | None = None,
    ) -> None:
        self.path = Path(path)
        self.overwrite = overwrite
        self.writes = writes
        self.reads = [Path(checkpoint).resolve() for checkpoint in reads if checkpoint and Path(checkpoint).is_dir()]
        essential = {key: value for key, value in identity.items() if not key.startswith(_INCIDENTAL)}
        self.identity = json.loads(json.dumps(essential))  # as it will be read back
        self.identity["the number of processes"] = processes.count()  # which multiplies the batch
        self.resume_from: Path | None = None
        self._implied_in_format_1 = implied_in_format_1 or {}
        self._defaults: dict[str, dict[str, Any]] = {}
        self._lock = FileLock(self.path / ".lock")

    def __enter__(self) -> Self:
        main_identity = on_main_process(lambda: self.identity)()
        differing = [key for key, value in main_identity.items() if value != self.identity.get(key)]
        if differing:
            raise UserError(f"Process {processes.rank()} differs from the first in {differing[0]}. Give all the same.")
        try:
            self.resume_from = self._open()
            if self.resume_from is not None:
                self._defaults = (on_main_process(_read_json)(self.path / "run.json") or {}).get("defaults", {})
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock.is_locked:
            with suppress(OSError):  # Windows keeps a file that is open
                Path(self._lock.lock_file).unlink()
            self._lock.release(force=True)

    @on_main_process
    def _open(self) -> Path | None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. Give --output a folder.")
        if any(map(self._would_remove, self.reads)):
            raise UserError(
                f"{self.path} holds the checkpoint that this run starts from. Give --output another folder."
            )
        unfinished = self.overwrite or not (self.path / "results.json").exists()
        if unfinished and (self.path / "run.json").exists():
            self._claim()
        self._require_ours()
        return resuming.newest_sound(self.path) if unfinished and not self.overwrite else None

    def _claim(self) -> None:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another run is using {self.path}. Let it end, or choose another --output.") from None

    def _require_ours(self) -> None:
        protect_user_files(self.path, self._our_files())
        if not self.overwrite and (difference := self._difference()):
            raise UserError(f"{self.path} {difference}. Choose another --output, or add --overwrite to replace it.")

    def _would_remove(self, folder: Path) -> bool:
        return folder == self.path.resolve() or any(folder.is_relative_to(path.resolve()) for path in self._our_files())

    def _our_files(self) -> list[Path]:
        files = [path for pattern in self.writes for path in self.path.glob(pattern)]
        return [*files, *resuming.checkpoints(self.path).values()]

    def _difference(self) -> str | None:
        present = {path.name for path in self._our_files()}
        if present <= {"run.json"}:  # nothing, or a run that stopped with nothing to lose
            return None
        earlier = _read_json(self.path / "run.json")
        if earlier is None:
            return f"already holds files that this run would replace ({', '.join(sorted(present))})"
        before = earlier.get("identity", {})
        if "defaults" not in earlier:
            for key, value in self._implied_in_format_1.items():
                if key not in self.identity and before.get(key) == value:
                    del before[key]
        changed = _changed_keys(before, self.identity)
        return f"holds a different run (it differs in {', '.join(changed[:4])})" if changed else None

    @on_main_process
    def finished(self, is_whole: Callable[[dict[str, Any]], bool] = bool) -> dict[str, Any] | None:
        """The results, if this very run has been completed."""
        results = None if self.overwrite else _read_json(self.path / "results.json")
        if results is None or not is_whole(results):
            return None
        log.info(f"{self.path} holds this run already, finished. Add --overwrite to train it again.")
        return results

    def defaults(self, section: str, today: dict[str, Any], in_format_1: dict[str, Any]) -> dict[str, Any]:
        """A new run takes today's, which `begin` records. A resumed one takes those that it began with."""
        return self._defaults.setdefault(section, today if self.resume_from is None else in_format_1)

    def recorded(self, section: str) -> dict[str, Any]:
        """The defaults that a resumed run began with, where today's would take work to find. Empty for a new run."""
        return self._defaults.get(section, {})

    def require_the_tokenizer(self, tokenizer: PreTrainedTokenizerFast) -> None:
        """The same text and settings could give other ids under another version of `tokenizers`."""
        if self.resume_from is None and processes.count() == 1:
            return
        own = fingerprint(tokenizer)

        @on_main_process
        def expected() -> str:
            return own if self.resume_from is None else fingerprint(load_tokenizer(self.resume_from))

        if own != expected():
            raise UserError(
                f"The tokenizer here is not the one that the run in {self.path} began with. "
                "Use the same versions of hf-pretrain and tokenizers, or start again with --overwrite."
            )

    def begin(self) -> Path | None:
        """Claim the folder, once the inputs have proved sound. Returns the checkpoint to resume from, if any.

        A run of several stages may call it again, to record further defaults.
        """
        self._prepare()
        self.overwrite = False  # what is written from here on is this run's
        [without_the_folder] = processes.totals(not (self.path / "run.json").exists())
        if without_the_folder:
            log.warning(f"Not every machine sees {self.path}. To resume, each will need a copy of it.")
        if processes.rank() and self.resume_from and (name := resuming.damaged_file(self.resume_from)):
            raise UserError(
                f"This machine lacks {self.resume_from / name}. Copy it from the first, or share the folder."
            )
        return self.resume_from

    @on_main_process
    def _prepare(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._claim()
        self._require_ours()  # again: another run may have come and gone while the data was prepared
        storage.sweep(self.path)
        if self.overwrite:  # run.json stays to the last, so that what a kill leaves is still known for what it is
            for path in self._our_files():
                if path.name != "run.json":
                    storage.discard(path)
        if self.resume_from is None:
            storage.discard(self.path / best.FILE)
        record = {"format_version": storage.FORMAT_VERSION, "identity": self.identity, "defaults": self._defaults}
        write_json(self.path / "run.json", record)

    @on_main_process
    def finish(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerFast,
        arguments: RunArguments,
        recipe: dict[str, dict[str, Any]],
        results: dict[str, Any],
    ) -> dict[str, Any]:
        """Save the model with its recipe, card and results. results.json comes last: it marks the run as finished."""
        stamp = {"format_version": storage.FORMAT_VERSION}
        results = {**results, **_environment(arguments), **stamp}
        with storage.atomic_update(self.path) as scratch:
            save_checkpoint(model, tokenizer, scratch)
            text = yaml.safe_dump(stamp | recipe, sort_keys=False, allow_unicode=True)
            (scratch / "recipe.yaml").write_text(text, "utf-8")
            write_card(scratch, model, tokenizer, results, arguments.license, arguments.language)
            results = write_json(scratch / "results.json", results)
        storage.discard(self.path / best.FILE)
        if not arguments.save_steps:  # checkpoints that were asked for are kept
            for path in resuming.checkpoints(self.path).values():
                storage.discard(path)
        return results


def _changed_keys(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    changed = []
    for key in before | now:
        if key.startswith(_RESOLVED) and key not in before:
            continue
        if key.startswith(OPTIONAL_STAGE) and not (key in before and key in now):
            continue
        if before.get(key) != now.get(key):
            changed.append(key)
    return changed


def protect_user_files(folder: Path, replaced: Iterable[Path]) -> None:
    """A README.md or a bert.py with no model beside it is the user's own, and not even --overwrite may remove it."""
    names = {path.name for path in replaced}
    writing = sorted(name for name in names if name.endswith((".md", ".py", ".html")) or name.isalpha())
    if writing and not names & {"run.json", "model.safetensors", "model.safetensors.index.json", "model.onnx"}:
        raise UserError(f"{folder} holds no model, but a {writing[0]} that would be lost. Choose another --output.")


def require_summary_folder(folder: Path, key: str) -> None:
    """For a folder of runs, which gets a results.json of its own. Those of its kind have `key`."""
    if (folder / "config.json").exists():
        raise UserError(f"{folder} holds a model. Give these runs a folder of their own with --output.")
    if (folder / "results.json").exists():
        earlier = _read_json(folder / "results.json") or {}
        if not {key, "metrics", "seconds", "format_version"} <= earlier.keys():
            raise UserError(
                f"{folder} has a results.json of something else, which would be lost. Choose another --output."
            )


@on_main_process
def write_summary(folder: Path, summary: dict[str, Any]) -> dict[str, Any]:
    return write_json(folder / "results.json", summary | {"format_version": storage.FORMAT_VERSION})


def flatten(sections: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}


def _read_json(path: Path) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    if not isinstance(content, dict):
        return None
    storage.require_readable(content.get("format_version", 1), path)
    return content


def _precision(arguments: RunArguments) -> str:
    if arguments.bf16:
        return "bfloat16"
    return "float16" if arguments.fp16 else "float32"


def _environment(arguments: RunArguments) -> dict[str, Any]:
    device = arguments.device
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return {
        "versions": {name: version(name) for name in ("hf-pretrain", "torch", "transformers", "tokenizers")}
        | {"python": platform.python_version()},
        "hardware": {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "processor": processor,
            "processes": processes.count(),
            "threads": arguments.threads,
            "precision": _precision(arguments),
        },
    }
