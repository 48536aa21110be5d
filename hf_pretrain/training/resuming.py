"""The `checkpoint-N` folders of a run: each is sealed with checksums, and the newest sound one resumes it."""

from collections.abc import Callable
from pathlib import Path

from hf_pretrain import storage
from hf_pretrain.messages import log


def checkpoints(folder: Path) -> dict[int, Path]:
    """Return a run's checkpoints by step, the newest first."""
    steps = {path: path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*")}
    found = {int(step): path for path, step in steps.items() if step.isdecimal()}
    return dict(sorted(found.items(), reverse=True))


def save(folder: Path, step: int, write: Callable[[Path], None], keep: int | None) -> None:
    """Write and seal a checkpoint. Only once it is safe, remove those beyond the newest `keep`."""
    with storage.atomic_write(folder / f"checkpoint-{step}") as scratch:
        write(scratch)
        storage.seal(scratch)
    if keep:
        so_far = [path for saved_at, path in checkpoints(folder).items() if saved_at <= step]
        for path in so_far[keep:]:
            storage.discard(path)


def newest_sound(folder: Path) -> Path | None:
    found = list(checkpoints(folder).values())
    for path in found:
        if not (damaged := storage.damaged_file(path)):
            return path
        instead = "the run starts again" if path == found[-1] else "the one before is tried"
        log.warning(f"{path} is damaged ({damaged} is missing or has changed), so {instead}.")
    return None
