"""fastText's lines: `__label__soup __label__quick how long should a broth simmer?`."""

import re
from collections.abc import Iterator

from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.data.readers.labels import clean
from hf_pretrain.data.readers.reading import line_record

_FIRST_LINE = re.compile(r"\s*__label__[^\s,;]+[ \t]")  # with a comma after the label, it is a table
_LABEL = re.compile(r"(?<!\S)__label__(\S+)")


def is_fasttext(file: TextFile) -> bool:
    return _FIRST_LINE.match(file.head(1 << 12)) is not None


def read_fasttext(file: TextFile, labelled: bool) -> Iterator[TextExample]:
    """Read a row a line. As in fastText, a label may stand anywhere in its line."""
    for number, line in enumerate(file.lines(), 1):
        if labelled and line.isspace():
            continue
        names = tuple(dict.fromkeys(map(clean, _LABEL.findall(line)))) if labelled else ()
        label = names[0] if len(names) == 1 else names or None
        text = _LABEL.sub("", line).strip()
        yield TextExample(text, None, label, f"{file.name}, line {number}", None, line_record(line))
