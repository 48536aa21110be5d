"""The small files in `cases/`, and what the readers find in a file, in a form that is easy to compare."""

import json
from pathlib import Path

from hf_pretrain.data.readers.examples import ReadOptions
from hf_pretrain.data.readers.tagged import read_tagged
from hf_pretrain.data.readers.texts import read_texts

CASES = Path(__file__).parent / "cases"
RAIN = "Rain fell on Mossford"


def texts(source, labelled=True, **options):
    rows = read_texts(source, ReadOptions(**options), label="class", pair=None, labelled=labelled)
    return [(row.text, row.label) for row in rows]


def tagged(source, **options):
    rows = read_tagged(source, ReadOptions(**options), labelled=True)
    return [
        " ".join(f"{word}/{tag}".removesuffix("/O") for word, tag in zip(row.words, row.tags, strict=True))
        for row in rows
    ]


def written(folder, name, content):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return folder / name
