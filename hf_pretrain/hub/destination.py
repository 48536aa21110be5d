"""Where an import or an export goes. It is written beside its place and moved there only once it is whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hf_pretrain import storage
from hf_pretrain.messages import UserError
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.lineage import write_learned
from hf_pretrain.training.ownership import OUR_FILES, our_files, require_room

_READ = (*OUR_FILES, "*.safetensors", "*.py", "vocab.*", "merges.txt", "special_tokens_map.json")  # of a checkpoint


@contextmanager
def new_file(output: Path, overwrite: bool, source: Checkpoint) -> Iterator[Path]:
    """Yield a path to write to, which becomes `output` if the block succeeds."""
    storage.require_new_file(output, overwrite, reads=[file for name in _READ for file in Path(source).glob(name)])
    with storage.atomic_write(output) as scratch:
        yield scratch


@contextmanager
def new_folder(output: Path, overwrite: bool, source: Checkpoint) -> Iterator[Path]:
    """Yield a folder whose files go to `output` if the block succeeds. Only a checkpoint's files make way."""
    if output.exists() and not output.is_dir():
        raise UserError(f"{output} is a file. Give --output a folder.")
    read = Path(source).resolve()
    earlier = [output] if output.resolve() == read else our_files(output, (*OUR_FILES, "model.onnx"))
    if any(read.is_relative_to(path.resolve()) for path in earlier):
        raise UserError(f"{output} holds the model that is being read. Give --output another folder.")
    if earlier and not overwrite:
        raise UserError(
            f"{output} already holds a {earlier[0].name}. Choose another --output, or add --overwrite to replace it."
        )
    with storage.atomic_update(output, replacing=earlier) as scratch:
        yield scratch
        if any(scratch.glob("*.safetensors")):  # which can be trained further
            write_learned(scratch, (), [source])
        require_room(output, (path.name for path in scratch.iterdir()))
