"""What is said of a file in a layout that we do not read: its first line, and the layouts that we do."""

from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.file import File
from hf_pretrain.messages import UserError

_TABLE = "a table (CSV, TSV, xlsx, JSON Lines, Parquet)"
TEXT_LAYOUTS = f"{_TABLE} with a text and a label column, a folder for each class, or fastText's __label__ lines"
TAG_LAYOUTS = f"CoNLL, with a word and its tag on each line; {_TABLE} of words and tags; or JSON with character spans"
QUESTION_LAYOUTS = f"SQuAD's JSON, or {_TABLE} with question, context and answer columns"
_SHOWN = 80  # characters


def unknown_layout(file: File, encoding: str | None, layouts: str) -> UserError:
    line = TextFile(file, encoding).head(1 << 12).strip().partition("\n")[0]
    shown = line[:_SHOWN] + "..." * (len(line) > _SHOWN)
    return UserError(f"{file.name} is in no layout that we read. It begins: {shown}\nWe read {layouts}.")
