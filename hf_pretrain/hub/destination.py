"""Where an import or an export goes. It is written beside its place and moved there only once it is whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hf_pretrain.messages import UserError
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.output import OUR_FILES


@contextmanager
def new_file(output: Path, overwrite: bool) -> Iterator[Path]:
    """A path to write to, which becomes `output` if the block succeeds."""
    if output.is_dir():
        raise UserError(f"{output} is a folder. Give --output the name of a file.")
    if output.exists() and not output.is_file():
        raise UserError(f"{output} is a device or a pipe. Give --output the name of an ordinary file.")
    if output.exists() and not overwrite:
        raise UserError(f"{output} exists already. Choose another --output, or add --overwrite to replace it.")
    with _scratch(output) as scratch:
        yield scratch
        scratch.replace(output.resolve())


@contextmanager
def new_folder(output: Path, overwrite: bool, source: Checkpoint) -> Iterator[Path]:
    """A folder to fill, whose files go to `output` if the block succeeds. Only a checkpoint's files make way."""
    if output.exists() and not output.is_dir():
        raise UserError(f"{output} is a file. Give --output a folder.")
    earlier = [path for pattern in (*OUR_FILES, "model.onnx*") for path in output.glob(pattern)]
    if any(Path(source).resolve() == path.resolve() for path in [output, *earlier]):
        raise UserError(f"{output} holds the model that is being read. Give --output another folder.")
    if earlier and not overwrite:
        raise UserError(
            f"{output} already holds a {earlier[0].name}. Choose another --output, or add --overwrite to replace it."
        )
    with _scratch(output) as scratch:
        scratch.mkdir()
        yield scratch
        if not output.exists():
            scratch.rename(output)
            return
        for path in earlier:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        # The config comes last, because nothing loads without it.
        for path in sorted(scratch.iterdir(), key=lambda path: path.name == "config.json"):
            path.replace(output / path.name)


@contextmanager
def _scratch(output: Path) -> Iterator[Path]:
    """An unused path with the name of `output`, on the same disk."""
    place = output.resolve()
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".unfinished-", dir=place if place.is_dir() else place.parent
        ) as folder:
            yield Path(folder) / place.name
    except OSError as error:
        raise UserError(f"Cannot write {output}: {os.strerror(error.errno) if error.errno else error}.") from None
