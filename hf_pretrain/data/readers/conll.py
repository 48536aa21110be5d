"""CoNLL and CoNLL-U: a word a line with its tags beside it, and a blank line after each sentence."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.headers import count_names, usual_width
from hf_pretrain.data.tables import SAMPLE_ROWS, Row, Table
from hf_pretrain.messages import UserError

_SUFFIXES = (".conll", ".conllu", ".bio", ".iob", ".iob2", ".bmes", ".bioes")
_CONLLU_COLUMNS = ["ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"]
# A line may also start with # because its word does, so a comment has this form or does not fit the columns.
_COMMENT = re.compile(r"#\s*[\w.]+\s+=\s|# newdoc|# newpar")
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's ids for contractions and for words that were left unsaid
_SPACED_TAG = re.compile(r"[BI]-\S+( (?!O\b|[BI]-)\w+){1,3}")  # B-Market town
_SCHEME_TAG = re.compile(rf"O|{_SPACED_TAG.pattern}|[BIMESLU][-_]\S+|\S+[-_][BIMESLU]")
_PART_OF_SPEECH = re.compile(r"[A-Z$]+|[^\w\s]{1,2}")
_CHUNKS = {"B-NP", "I-NP", "B-VP", "I-VP"}  # as CoNLL-2003 has them, before its entities
_DECLARED_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.*)")  # the header of CoNLL-U Plus
_LABEL_STUDIO = re.compile(r"(.+?) (-X-) (_) (.+)")  # whose tags may have spaces
_MIN_FRACTION = 0.9  # of the first lines, that must be a word and a tag


def looks_like_conll(file: TextFile, known_tags: Collection[str]) -> bool:
    if file.file.suffix in _SUFFIXES:
        return True
    sample = _sample(file)
    width = _width(sample)
    if _is_conllu(sample, width):
        return True
    fitting = [row.cells for row in sample if len(row.cells) == width and " " not in row.cells[0].strip()]
    tags = [cells[-1] for cells in fitting]
    if width < 2 or len(tags) < max(_MIN_FRACTION * len(sample), 2):
        return False
    if all(_SCHEME_TAG.fullmatch(tag) or tag in known_tags for tag in tags) or has_tags_first(fitting):
        return True
    # Short sentences of one length may all end in a full stop or an acronym, but they do not come in groups.
    has_blank_lines = sample[-1].number - sample[0].number >= len(sample)
    parts_of_speech = [tag for tag in tags if _PART_OF_SPEECH.fullmatch(tag)]
    return has_blank_lines and len(parts_of_speech) >= _MIN_FRACTION * len(tags) and len(set(tags)) > 1


def has_tags_first(rows: Sequence[Sequence[object]]) -> bool:
    """Tell whether each row is a tag and then its word, as in the MIT corpora."""
    columns = list(zip(*rows, strict=False))
    return len(columns) == 2 and are_scheme_tags(columns[0]) and not are_scheme_tags(columns[1])


def are_scheme_tags(cells: Iterable[object]) -> bool:
    return all(_SCHEME_TAG.fullmatch(str(cell).strip()) for cell in cells)


def could_be_conll(file: TextFile, names: Collection[str]) -> bool:
    """Tell whether most lines have the same number of fields, of which some after the first could be tags."""
    sample = _sample(file)
    width = _width(sample)
    if not sample or count_names(sample[0], names) > 1:  # a header
        return True
    fitting = [row.cells for row in sample if len(row.cells) == width]
    varied = [column for column in list(zip(*fitting, strict=True))[1:] if len(set(column)) > 1 or "O" in column]
    return len(fitting) > len(sample) / 2 and any(map(_could_be_tags, varied))


def tag_columns(table: Table, words: int) -> list[int]:
    """List the columns that could hold the tags, where no name tells: the last, and any of entities but not chunks."""
    others = [column for column in range(len(table.columns)) if column != words]
    values = {column: [row.cells[column] for row in table.sample] for column in others}
    entities = [column for column in others if are_scheme_tags(values[column]) and not _CHUNKS & set(values[column])]
    last = [column for column in others[-1:] if _could_be_tags(values[column])]
    if entities and last and len(set(values[last[0]])) == 1 and last[0] not in entities:
        last = []  # a column that is not in use
    return sorted({*entities, *last})


def _could_be_tags(values: Sequence[str]) -> bool:
    """Tell whether the values have a well-known form of tags, or else are few."""
    known = all(_SCHEME_TAG.fullmatch(value) or _PART_OF_SPEECH.fullmatch(value) for value in values)
    return known or len(set(values)) <= len(values) / 2


def read_conll(file: TextFile, names: Collection[str]) -> Table:
    """Read a row for each word, with the number of its sentence in a last cell, beyond the columns."""
    sample = _sample(file)
    width = _width(sample)
    conllu = _is_conllu(sample, width)
    header = sample[0] if sample and count_names(sample[0], names) > 1 else None

    def rows() -> Iterator[Row]:
        sentence = 0
        begun = False
        for row in _rows(file):
            if not row.cells:
                sentence += 1
                begun = False
            elif row == header or (conllu and _NOT_A_WORD.fullmatch(row.cells[0])):
                continue
            elif len(row.cells) == width:
                begun = True
                yield Row(row.number, [*row.cells, sentence])
            elif len(row.cells) > width > 1 and _SPACED_TAG.fullmatch(tag := " ".join(row.cells[width - 1 :])):
                begun = True
                yield Row(row.number, [*row.cells[: width - 1], tag, sentence])
            elif begun or row.cells[0] != "#":
                raise UserError(
                    f"{file.name}, line {row.number}: {len(row.cells)} column(s) where the other lines have {width}. "
                    "Each line holds one word and its tags, and a blank line ends a sentence."
                )

    if header:
        return Table(file.name, list(header.cells), rows)
    if (declared := _DECLARED_COLUMNS.match(file.head(1 << 12))) and len(declared[1].split()) == width:
        return Table(file.name, declared[1].split(), rows)
    return Table(file.name, _CONLLU_COLUMNS if conllu else [""] * width, rows)


def _rows(file: TextFile) -> Iterator[Row]:
    word_lines = (line for line in file.lines() if line.strip() and not line.startswith(("#", "-DOC")))
    tabbed = "\t" in next(word_lines, "")
    for number, line in enumerate(file.lines(), 1):
        line = line.rstrip(" \t\n")
        if not line.strip() or line.startswith("-DOCSTART-"):
            yield Row(number, [])
        elif _COMMENT.match(line) or (tabbed and re.match(r"## |# [^\t]*$", line)):
            continue
        elif exported := _LABEL_STUDIO.fullmatch(line):
            yield Row(number, exported.groups())
        elif "\t" in line:
            yield Row(number, [cell.strip(" ") or cell for cell in line.split("\t")])
        else:
            # Only ASCII spaces separate: a no-break or ideographic space is a word in a file of characters, and so is
            # a plain space that has a tag after it.
            cells = re.findall("[^ ]+", line)
            yield Row(number, [" ", *cells] if len(cells) == 1 and line.startswith(" ") else cells)


def _sample(file: TextFile) -> list[Row]:
    return list(itertools.islice((row for row in _rows(file) if row.cells), SAMPLE_ROWS))


def _width(sample: list[Row]) -> int:
    return usual_width([row for row in sample if row.cells[0] != "#"])


def _is_conllu(sample: list[Row], width: int) -> bool:
    return width == len(_CONLLU_COLUMNS) and all(re.fullmatch(r"#|[\d.-]+", row.cells[0]) for row in sample)
