"""A run's output folder: whether it holds this run or another, where to resume, and what is left in it at the end."""

import json
import os
import platform
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Self

import yaml
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain import storage
from hf_pretrain.messages import UserError, log
from hf_pretrain.storage import write_json
from hf_pretrain.text.tokenizer import fingerprint
from hf_pretrain.training import best, hardware, lineage, migrations, ownership, processes, resuming
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.card import write_card
from hf_pretrain.training.checkpoint import Checkpoint, quiet_transformers, save_checkpoint
from hf_pretrain.training.ownership import OUR_FILES
from hf_pretrain.training.processes import on_main_process
from hf_pretrain.training.recipe import Section
from hf_pretrain.training.results import Results
from hf_pretrain.training.trainer import RunTrainer

_TRAINED = ".trained.json"  # the facts of a run whose weights are saved, until it has its results
# Settings that may change when a run is resumed.
_INCIDENTAL = (
    *(f"training.{start}" for start in ("threads", "logging_", "save_", "disable_tqdm", "report_to", "dataloader_")),
    "training.license",
    "training.language",
    "data.counts_megabytes",
)
# These sections are recorded whole, so a key that only one side has was added by a later release, at its old behaviour.
_RESOLVED = ("model.", "tokenizer.", "data.")
OPTIONAL_STAGE = "pretraining."  # starts the keys that are compared only if both runs have them
# How a message words the keys of an identity that are neither settings nor flags, by their first part.
_IN_WORDS = {
    "given": "the given {}",
    "rows": "the {} data",
    "pretraining": "the pre-training's {}",
    "processes": "the number of processes",
    "command": "the command",
}


class Workspace:
    """A place to train a model in. This one keeps nothing, and its training always starts from the beginning."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.resume_from: Path | None = None
        self._defaults: dict[str, Section] = {}

    def defaults(self, section: str, today: Section) -> Section:
        """Return `today` for a new run, which `begin` records, and for a resumed one those that it began with."""
        return self._defaults.setdefault(section, today)

    def recorded(self, section: str) -> Section:
        """Return the defaults that a resumed run began with, where today's would take work to find; else nothing."""
        return self._defaults.get(section, {})

    def train(self, trainer: RunTrainer, finish: Callable[[], None] = lambda: None) -> Results:
        """Train and `finish` the model, and return the facts of the run."""
        return trainer.run(None, lambda facts: finish())


class OutputFolder(Workspace):
    """A run's folder, as a context that keeps other runs out.

    Args:
        path: The folder.
        identity: The run's settings and the hashes of its inputs, for run.json. Renaming a key needs a migration.
        overwrite: Whether to replace what an earlier run left.
        reads: The checkpoints that the run needs.
        writes: The patterns of all that it leaves.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        identity: Mapping[str, object],
        overwrite: bool,
        reads: Iterable[Checkpoint | None] = (),
        writes: Collection[str] = OUR_FILES,
    ) -> None:
        super().__init__(path)
        self.overwrite = overwrite
        self.writes = writes
        self.reads = [Path(checkpoint).resolve() for checkpoint in reads if checkpoint and Path(checkpoint).is_dir()]
        essential = {key: value for key, value in identity.items() if not key.startswith(_INCIDENTAL)}
        self.identity = json.loads(json.dumps(essential))  # as it will be read back
        self.identity["processes"] = processes.count()  # which multiplies the batch
        self._is_finished = False
        self._lock = FileLock(self.path / ".lock")

    def __enter__(self) -> Self:
        main_identity = on_main_process(lambda: self.identity)()
        differing = [_in_words(key) for key, value in main_identity.items() if value != self.identity.get(key)]
        if differing:
            raise UserError(f"Process {processes.rank()} differs from the first in {differing[0]}. Give all the same.")
        try:
            self.resume_from = self._open()
            self._defaults = self._recorded_defaults()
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
        replaced = [path.resolve() for path in self._present()]
        if any(read == self.path.resolve() or any(map(read.is_relative_to, replaced)) for read in self.reads):
            raise UserError(
                f"{self.path} holds the checkpoint that this run starts from. Give --output another folder."
            )
        has_results = migrations.read_record(self.path / "results.json") is not None
        self._is_finished = has_results and not self.overwrite and not self._difference()
        lost = _missing_model_file(self.path) if "config.json" in self.writes else None
        if self._is_finished and lost:
            log.warning(
                f"The run in {self.path} had finished, but its {lost} is missing or damaged, so it is run again."
            )
            self._is_finished = False
        if self._is_finished:  # nothing is written, so its card may well be the user's own by now
            return None
        if (self.path / "run.json").exists():
            self._claim()
        self._require_ours()
        if self.overwrite:
            return None
        is_trained = not lost and storage.read_json(self.path / _TRAINED) is not None
        return self.path if is_trained else resuming.newest_sound(self.path)

    @on_main_process
    def _recorded_defaults(self) -> dict[str, Section]:
        """Return the defaults in run.json, which bind once the run has left any work, if only an early stage's."""
        if self.overwrite or all(path.name == "run.json" for path in self._present()):
            return {}
        return run.defaults if (run := migrations.read_run(self.path)) else {}

    def _claim(self) -> None:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another run is using {self.path}. Let it end, or choose another --output.") from None

    def _require_ours(self) -> None:
        self._our_files()  # which refuses anyone else's
        if not self.overwrite and (difference := self._difference()):
            raise UserError(f"{self.path} {difference}. Choose another --output, or add --overwrite to replace it.")

    def _present(self) -> list[Path]:
        return ownership.present(self.path, self.writes)

    def _our_files(self) -> list[Path]:
        files = ownership.our_files(self.path, self.writes)
        return ownership.written_files(files) if self.overwrite else files

    def _difference(self) -> str | None:
        present = {path.name for path in self._present()}
        if present <= {"run.json"}:  # nothing, or a run that stopped with nothing to lose
            return None
        earlier = migrations.read_run(self.path)
        if earlier is None:
            return f"already holds files that this run would replace ({', '.join(sorted(present))})"
        before, now = earlier.identity, self.identity
        changed = [
            _in_words(key)
            for key in before | now
            if before.get(key) != now.get(key)
            and (key in before or not key.startswith((*_RESOLVED, OPTIONAL_STAGE)))
            and (key in now or not (key.startswith(OPTIONAL_STAGE) or key in earlier.implied))
        ]
        return f"holds a different run (it differs in {', '.join(changed[:4])})" if changed else None

    @on_main_process
    def finished(self, is_whole: Callable[[Results], bool] = bool) -> Results | None:
        """Return the results if this very run has been completed, and `is_whole` finds nothing lacking in them."""
        results = migrations.read_record(self.path / "results.json") if self._is_finished else None
        if results is None or not is_whole(results):
            return None
        log.info(f"{self.path} holds this run already, finished. Add --overwrite to train it again.")
        return results

    def require_the_tokenizer(self, tokenizer: PreTrainedTokenizerFast) -> None:
        """Refuse processes whose tokenizers differ, as they may under different versions of `tokenizers`."""
        if processes.count() > 1 and fingerprint(tokenizer) != on_main_process(fingerprint)(tokenizer):
            raise UserError("The processes have different tokenizers. Give all the same version of `tokenizers`.")

    def begin(self) -> Path | None:
        """Claim the folder, once the inputs have proved sound. Returns the checkpoint to resume from, if any.

        A run of several stages may call it again, to record further defaults.
        """
        self._prepare()
        self.overwrite = False  # what is written from here on is this run's
        [without_the_folder] = processes.totals(not (self.path / "run.json").exists())
        if without_the_folder:
            log.warning(f"Not every machine sees {self.path}. To resume, each will need a copy of it.")
        resume_from = None if self.resume_from == self.path else self.resume_from
        if processes.rank() and resume_from and (name := storage.damaged_file(resume_from)):
            raise UserError(f"This machine lacks {resume_from / name}. Copy it from the first, or share the folder.")
        return self.resume_from

    @on_main_process
    def _prepare(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._claim()
        self._require_ours()  # again: another run may have come and gone while the data was prepared
        storage.sweep(self.path)
        if self.resume_from is None:
            for name in (best.FILE, _TRAINED):
                storage.discard(self.path / name)
        if self.overwrite:
            # run.json shows what a kill leaves to be ours, and recipe.yaml may be the one that is being run.
            kept = (self.path / "run.json", self.path / "recipe.yaml")
            ownership.remove(path for path in self._our_files() if path not in kept)
        elif "config.json" in self.writes:
            storage.discard(self.path / "results.json")  # of a model that has been lost
        record = {"format_version": storage.FORMAT_VERSION, "identity": self.identity, "defaults": self._defaults}
        write_json(self.path / "run.json", record)

    def train(self, trainer: RunTrainer, finish: Callable[[], None] = lambda: None) -> Results:
        """Train, `finish` the model and save it, before anything else can fail. Returns the facts of the run.

        If an earlier attempt got that far, the trainer's model is given its weights instead.
        """
        model, tokenizer = trainer.model, trainer.processing_class
        on_main_process(ownership.require_room_for_code)(self.path, [model.config, tokenizer])
        if self.begin() == self.path:
            log.info(f"{self.path} holds the trained model already, and lacks only its results.")
            finish()
            with quiet_transformers():  # a stock masked model's class leaves out its pooler, which has not changed
                model.load_state_dict(type(model).from_pretrained(self.path).state_dict(), strict=False)
            return self._facts_of_training()

        def keep(facts: Results) -> None:
            finish()
            self._save(model, tokenizer, facts)

        return trainer.run(self.resume_from, keep)

    @on_main_process
    def _facts_of_training(self) -> Results:
        """Return the stored facts, with a `temperature` only if the saved weights are scaled by it already."""
        facts = migrations.read_record(self.path / _TRAINED) or {}
        if facts.pop("uncalibrated", None) == _weights_hash(self.path):
            del facts["temperature"]
        return facts

    @on_main_process
    def _save(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, facts: Results) -> None:
        with storage.atomic_update(self.path) as scratch:
            save_checkpoint(model, tokenizer, scratch)
        write_json(self.path / _TRAINED, facts)

    @on_main_process
    def finish(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerFast,
        arguments: RunArguments,
        recipe: dict[str, Section],
        results: Results,
        learned: Iterable[int] = (),
        scored: Iterable[int] = (),
    ) -> Results:
        """Give the saved model its recipe, card and results. results.json comes last: it marks the run as finished.

        `learned` are the keys of the labelled rows that it was trained on, and `scored` those of the others.
        """
        stamp = {"format_version": storage.FORMAT_VERSION}
        versions = {name: version(name) for name in ("hf-pretrain", "torch", "transformers", "tokenizers")}
        machine = {
            "device": hardware.device_name(arguments.device),
            "processor": hardware.processor_name(),
            "processes": processes.count(),
            "threads": arguments.threads,
            "precision": arguments.precision,
        }
        results = results | {"versions": versions | {"python": platform.python_version()}, "hardware": machine} | stamp
        with storage.atomic_update(self.path) as scratch:
            if "temperature" in results:  # a rerun must be able to tell whether these weights have taken their place
                calibration = {"temperature": results["temperature"], "uncalibrated": _weights_hash(self.path)}
                write_json(self.path / _TRAINED, calibration | (migrations.read_record(self.path / _TRAINED) or {}))
                save_checkpoint(model, tokenizer, scratch)
            lineage.write_records(scratch, learned, scored, self.reads)
            text = yaml.safe_dump(stamp | recipe, sort_keys=False, allow_unicode=True)
            (scratch / "recipe.yaml").write_text(text, "utf-8")
            write_card(scratch, model, tokenizer, results, arguments.license, arguments.language)
            results = write_json(scratch / "results.json", results)
        for name in (best.FILE, _TRAINED):
            storage.discard(self.path / name)
        if not arguments.save_steps:  # checkpoints that were asked for are kept
            for path in resuming.checkpoints(self.path).values():
                storage.discard(path)
        return results


def _in_words(key: str) -> str:
    first, _, rest = key.partition(".")
    return _IN_WORDS[first].format(rest) if first in _IN_WORDS else key


def _weights_hash(folder: Path) -> list[str]:
    return [storage.checksum(path) for path in sorted(folder.glob("model*.safetensors"))]


def _missing_model_file(folder: Path) -> str | None:
    """Return the name of a checkpoint's file that is missing or cut short, if there is one."""
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        if storage.read_json(folder / name) is None:
            return name
    index = storage.read_json(folder / "model.safetensors.index.json")
    for name in set(index["weight_map"].values()) if index else ["model.safetensors"]:
        try:
            safe_open(folder / name, "pt")
        except (OSError, SafetensorError):
            return name
    return None


def require_summary_folder(folder: Path, key: str) -> None:
    """Refuse, as a folder of runs, one that holds a model or a results.json of another kind, which lacks `key`."""
    if (folder / "config.json").exists():
        raise UserError(f"{folder} holds a model. Give these runs a folder of their own with --output.")
    results = folder / "results.json"
    if results.exists() and not ownership.is_record(results, key, "metrics", "seconds"):
        raise UserError(f"{folder} has another results.json, which would be lost. Choose another --output.")


@on_main_process
def write_summary(folder: Path, summary: Results) -> Results:
    return write_json(folder / "results.json", summary | {"format_version": storage.FORMAT_VERSION})


def flatten(sections: dict[str, Section]) -> dict[str, object]:
    return {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
