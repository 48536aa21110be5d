"""Where an import or an export goes. It is written beside its place and moved there only once it is whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hf_pretrain import storage
from hf_pretrain.messages import UserError
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.output import OUR_FILES, protect_user_files

_READ = (*OUR_FILES, "*.safetensors", "vocab.*", "merges.txt", "special_tokens_map.json")  # of a checkpoint


@contextmanager
def new_file(output: Path, overwrite: bool, source: Checkpoint) -> Iterator[Path]:
    """A path to write to, which becomes `output` if the block succeeds."""
    storage.require_new_file(output, overwrite, reads=[file for name in _READ for file in Path(source).glob(name)])
    with storage.atomic_write(output) as scratch:
        yield scratch


@contextmanager
def new_folder(output: Path, overwrite: bool, source: Checkpoint) -> Iterator[Path]:
    """A folder to fill, whose files go to `output` if the block succeeds. Only a checkpoint's files make way."""
    if output.exists() and not output.is_dir():
        raise UserError(f"{output} is a file. Give --output a folder.")
    earlier = [path for pattern in (*OUR_FILES, "model.onnx*") for path in output.glob(pattern)]
    if any(Path(source).resolve() == path.resolve() for path in [output, *earlier]):
        raise UserError(f"{output} holds the model that is being read. Give --output another folder.")
    protect_user_files(output, earlier)
    if earlier and not overwrite:
        raise UserError(
            f"{output} already holds a {earlier[0].name}. Choose another --output, or add --overwrite to replace it."
        )
    with storage.atomic_update(output, replacing=earlier) as scratch:
        yield scratch
