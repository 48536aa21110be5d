"""fastText's lines: `__label__soup __label__quick how long should a broth simmer?`."""

import re
from collections.abc import Iterator

from hf_pretrain.data.columns import header_names
from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.data.readers.labels import clean
from hf_pretrain.data.readers.reading import line_record
from hf_pretrain.data.readers.text_columns import ROLES
from hf_pretrain.data.tables import name_key

# A line starts or ends with labels. One alone, with just a comma after it or a tab before it, is a table's cell.
_LINE = re.compile(r"\s*__label__[^\s,;]+,?([ \t]|__label__)|[^\t]*([^\s,;] +|\t(__label__\S+ +)+)__label__\S+\s*$")
_LINES_SEEN = 100
_LABEL = re.compile(r"(?<![^\s,])__label__(\S+?)(?:\s*,(?=\s|__label__|$)|(?!\S))")  # with any comma after it


def is_fasttext(file: TextFile) -> bool:
    """Tell by the first lines, of which some may have no label. A header makes it a table."""
    lines = file.head(1 << 16).strip().split("\n")[:_LINES_SEEN]
    fitting = [line for line in lines if "__label__" in line and _LINE.match(line)]
    if "__label__" in lines[0]:
        return bool(fitting)
    has_header = header_names(ROLES, ()).intersection(map(name_key, re.split(r"[\t,;|]", lines[0])))
    return len(fitting) > len(lines) / 2 and not has_header


def read_fasttext(file: TextFile, labelled: bool) -> Iterator[TextExample]:
    """Read a row a line. As in fastText, a label may stand anywhere in its line."""
    for number, line in enumerate(file.lines(), 1):
        if labelled and line.isspace():
            continue
        names = tuple(dict.fromkeys(map(clean, _LABEL.findall(line)))) if labelled else ()
        label = names[0] if len(names) == 1 else names or None
        text = _LABEL.sub("", line).strip()
        yield TextExample(text, None, label, f"{file.name}, line {number}", None, line_record(line))
