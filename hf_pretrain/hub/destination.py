"""Where an import or an export goes. It is written beside its place and moved there only once it is whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hf_pretrain import storage
from hf_pretrain.messages import UserError
from hf_pretrain.runtime import bags, manifest
from hf_pretrain.runtime.export import GRAPH, POOLER
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.lineage import write_records
from hf_pretrain.training.ownership import OUR_FILES, our_files, require_room

_READ = (*OUR_FILES, "*.safetensors", "*.py", "vocab.*", "merges.txt", "special_tokens_map.json")  # of a checkpoint
_BESIDE_A_GRAPH = (manifest.FILE, bags.FILE, POOLER, "onnx", "runtime", "requirements.txt")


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
    earlier = [output] if output.resolve() == read else our_files(output, (*OUR_FILES, GRAPH)) + _of_export(output)
    if any(read.is_relative_to(path.resolve()) for path in earlier):
        raise UserError(f"{output} holds the model that is being read. Give --output another folder.")
    if earlier and not overwrite:
        raise UserError(
            f"{output} already holds a {earlier[0].name}. Choose another --output, or add --overwrite to replace it."
        )
    with storage.atomic_update(output, replacing=earlier) as scratch:
        yield scratch
        if any(scratch.glob("*.safetensors")):  # which can be trained further
            write_records(scratch, (), (), [source])
        require_room(output, (path.name for path in scratch.iterdir()))
        for name in _BESIDE_A_GRAPH:
            if (scratch / name).exists() and (output / name).exists() and output / name not in earlier:
                raise UserError(
                    f"{output} holds a {name} that would be lost, and it is not as hf-pretrain wrote it. "
                    "Move it, or choose another --output."
                )


def _of_export(folder: Path) -> list[Path]:
    """List what an ONNX export wrote beside a checkpoint's usual files, unless the user has changed or added to it."""
    checksums = (storage.read_json(folder / manifest.FILE) or {}).get("checksums")
    if not isinstance(checksums, dict):
        return []

    def is_ours(path: Path) -> bool:
        if path.is_dir():
            return path.name == "__pycache__" or all(map(is_ours, path.iterdir()))
        written = checksums.get(path.relative_to(folder).as_posix())
        return path.name == manifest.FILE or (
            written is not None and (path.suffix in (".onnx", ".npz") or written == manifest.checksum(path))
        )

    return [path for name in _BESIDE_A_GRAPH if (path := folder / name).exists() and is_ours(path)]
