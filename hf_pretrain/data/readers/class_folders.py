"""A folder for each class, with a file for each text, as IMDB, 20 Newsgroups and THUCNews come."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.file import File, files_at, is_output
from hf_pretrain.data.formats import open_part
from hf_pretrain.data.readers import rasa
from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.data.readers.fasttext import is_fasttext
from hf_pretrain.data.readers.labels import clean
from hf_pretrain.data.readers.reading import Report
from hf_pretrain.data.readers.splits import are_splits
from hf_pretrain.data.sources import Source
from hf_pretrain.data.tables import Record, Table
from hf_pretrain.messages import log

_UNLABELLED = ("unsup", "unlabeled", "unlabelled")


def find_class_folders(
    source: Source, names: Collection[str], encoding: str | None, labelled: bool
) -> dict[str, list[File]]:
    """List each class's files, if `source` has several folders, other than splits, whose files hold no labels."""
    folder = Path(os.path.expanduser(source)) if isinstance(source, str | os.PathLike) else None  # noqa: PTH111
    if folder is None or not os.path.isdir(folder):  # noqa: PTH112 (which answers for a name too long to be a path)
        return {}
    children = [child for child in sorted(folder.iterdir()) if child.is_dir() and not is_output(child)]
    classes = {child.name: files_at(child) for child in children if not child.name.startswith((".", "__MACOSX"))}
    classes = {name: files for name, files in classes.items() if files}
    if len(classes) < 2 or are_splits([child for child in children if child.name in classes]):
        return {}
    loose = [File(child, str(child)) for child in sorted(folder.iterdir()) if child.is_file()]
    within = [file for files in classes.values() for file in files]
    if any(file.path.name == "seq.in" for file in within) or any(map(rasa.has_examples, [*loose, *within])):
        return {}
    firsts = (open_part(files[0], names, encoding) for files in classes.values())
    if all(isinstance(first, Table) or is_fasttext(first) for first in firsts):  # they hold their own labels
        return {}
    left_out = [name for name in classes if labelled and name.lower() in _UNLABELLED]
    left_out += [file.path.name for file in loose if not file.path.name.startswith(".")]
    rest = f", without {', '.join(left_out[:5])}" if left_out else ""
    log.info(f"{folder}: each file is a row{', and its folder the class' * labelled}{rest}.")
    return {name: files for name, files in classes.items() if name not in left_out}


def read_class_folders(classes: dict[str, list[File]], encoding: str | None, labelled: bool) -> Iterator[TextExample]:
    report = Report()
    for name, files in classes.items():
        for file in files:
            text = "".join(TextFile(file, encoding).lines()).strip()
            if not labelled:
                record = Record(("path", "text"), (file.name, text))
                yield TextExample(text, None, None, file.name, None, record, path=file.name)
            elif text:
                yield TextExample(text, None, clean(name), file.name, None)
            else:
                report.count("Files skipped because they have no text", file.name)
    report.close()
