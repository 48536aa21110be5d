"""What every reader does around its own format: find the parts of one split, and say what it chose and left out."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from hf_pretrain.data.columns import Role
from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.file import File
from hf_pretrain.data.predicted import SUGGESTION
from hf_pretrain.data.readers import rasa
from hf_pretrain.data.readers.examples import Question, ReadOptions, TaggedSentence, TextExample
from hf_pretrain.data.readers.splits import split_of
from hf_pretrain.data.sources import Part, Source, exists, find_parts
from hf_pretrain.data.tables import Record, Row, Table, cell_text
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.messages import Tally

Kind = TypeVar("Kind", TextExample, TaggedSentence, Question)

ID = Role("id", None, ("idx", "index", "id", "pair_id", "guid", "uid", "编号", "序号"))


class Report(Tally):
    """Gathers the messages of one read, so that a thousand rows or shards with the same matter give one line."""

    def __init__(self) -> None:
        super().__init__()
        self.chosen: dict[str, str] = {}  # the columns of the latest table, by what they are for
        self.sheet: str | None = None  # its name, if `review` wrote it
        self._choices: set[str] = set()

    def columns(self, table: Table, options: ReadOptions, chosen: Mapping[str, int | list[int] | None]) -> None:
        choices, self.chosen = [], {}
        self.sheet = table.name if SUGGESTION in map(table.title, table.predicted) else None
        given = {str(name).strip() for name in options.columns}
        for noun, columns in chosen.items():
            if isinstance(columns, int):
                columns = [columns]
            if columns is not None:
                titles = " + ".join(map(table.title, columns))
                choices.append(f"{noun} from column {titles}")
                # A position that we guessed is better guessed again in the next file.
                if all(table.columns[column] or table.title(column) in given for column in columns):
                    self.chosen[noun] = ",".join(map(table.lasting_name, columns))
        choice = ", ".join(choices)
        if predicted := [table.title(column) for column in sorted(table.predicted)]:
            choice += f". These are predictions: {', '.join(predicted)}"
        if choice not in self._choices and len(table.columns) > 1:
            self._choices.add(choice)
            log.info(f"{table.name}: {choice}.")


def read_parts(source: Source, read: Callable[[Part, Report], Iterator[Kind]], labelled: bool) -> Iterator[Kind]:
    """Yield the examples that `read` finds in each part of a source, which must be of one split."""
    parts = find_parts(source, one_line_each=not labelled)  # each string is owed exactly one prediction
    parts = list(filter(is_slot_file, parts)) or parts
    report = Report()
    if isinstance(source, str | os.PathLike) and exists(os.fspath(source)) and Path(source).is_dir():
        others = rasa.lacking_examples(parts)
        for name in sorted(others):
            report.count("Files left out because they have no examples of Rasa's, as those beside them do", name)
        parts = [part for part in parts if part.name not in others]
        paths = [part.path.relative_to(source) for part in parts if isinstance(part, File)]
        splits = {split for path in paths for name in path.parts if (split := split_of(name))}
        if len(splits) > 1:  # read as one, they would put the test rows into training
            raise UserError(f"{source} holds several splits ({', '.join(sorted(splits))}). Give the path of one.")
    found = False
    for part in parts:
        report.sheet = None
        for example in read(part, report):
            found = True
            example.columns, example.sheet = report.chosen, report.sheet
            yield example
    report.close()
    if labelled and not found:
        raise UserError(f"{parts[0].name if parts else 'The data'} is empty: no row of it has any text.")


def row_id(row: Row, column: int | None) -> str | None:
    if column is None:
        return None
    return cell_text(row.cells[column]).strip() or None


def verdict_column(table: Table) -> int | None:
    """Find Prodigy's column `answer`, which says whether the annotator accepted a row's label."""
    if "answer" not in table.columns:
        return None
    column = table.columns.index("answer")
    verdicts = set(map(cell_text, table.filled(column)))
    return column if verdicts and verdicts <= {"accept", "reject", "ignore"} else None


def accepted_rows(table: Table, report: Report) -> Iterator[Row]:
    column = verdict_column(table)
    for row in table.rows():
        if column is not None and row.cells[column] in ("reject", "ignore"):
            report.count("Rows skipped because their answer is reject or ignore", table.where(row))
        else:
            yield row


def line_record(line: str) -> Record:
    return Record(("text",), (line.removesuffix("\n"),))


def is_slot_file(part: Part) -> bool:
    """Tell a `seq.in` of words, which in ATIS and Snips lies beside `seq.out` (tags) and `label` (intents)."""
    return isinstance(part, File) and part.path.name == "seq.in"


def parallel_lines(words: Part, sibling: str | None, encoding: str | None) -> Iterator[tuple[str, str, str]]:
    """Yield where each line of `seq.in` is, its text, and the same line of the file beside it, if one is named."""
    assert isinstance(words, File)
    lines = [line.strip() for line in TextFile(words, encoding).lines()]
    others = [""] * len(lines)
    if sibling:
        path = words.path.with_name(sibling)
        others = [line.strip() for line in TextFile(File(path, str(path)), encoding).lines()]
        for longer, shorter in ((lines, others), (others, lines)):
            while len(longer) > len(shorter) and not longer[-1]:  # blank lines at its end
                longer.pop()
        if len(lines) != len(others):
            raise UserError(f"{words.name} has {len(lines)} lines and {path} has {len(others)}. They must match.")
    for number, (line, other) in enumerate(zip(lines, others, strict=True), 1):
        yield f"{words.name}, line {number}", line, other
