"""Which column of a table is which: the one that the user names, else the one with a usual name."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from hf_pretrain.data.tables import Row, Table, cell_text, name_key
from hf_pretrain.messages import UserError, suggest

_PROSE = re.compile(r"[^\W\d]\S*+\s++\S*?[^\W\d]|[\u3400-\u9fff]{4}")  # two words, or four Chinese characters
_MOST_FIELDS = 8  # of one column, in a message
_FIGURE = re.compile(r"[\W_]*\d[\W\dTZe]*|True|False")  # a number, a price, a date or a flag


class NoSuchColumn(UserError):
    """No column fits a role, perhaps because the file is in a layout that we do not read."""


@dataclass(frozen=True)
class Role:
    """What a column is for, and its usual names: groups of space-separated names, the surest group first."""

    noun: str
    setting: str | None
    groups: tuple[str, ...]

    @property
    def usual_names(self) -> list[str]:
        return [name for group in self.groups for name in group.split()]

    def find(self, table: Table, requested: str | None = None, taken: Collection[int | None] = ()) -> int | None:
        if requested:
            return column_called(table, requested, self.setting)
        free = table.free_columns(taken)
        for group in self.groups:
            keys = set(map(name_key, group.split()))
            if matches := [column for column in free if name_key(table.columns[column]) in keys]:
                # A role with no setting is an extra, such as an id, and not worth stopping for.
                return self.only(table, matches) if self.setting else matches[0]
        return None

    def require(self, table: Table, requested: str | None) -> int:
        column = self.find(table, requested)
        return self.only(table, [] if column is None else [column])

    def only(self, table: Table, candidates: list[int]) -> int:
        """Return the one candidate. With none or several, the user has to say."""
        if len(candidates) == 1:
            return candidates[0]
        remedy = f"Set {self.setting} to its name or number."
        if candidates:
            raise UserError(
                f"{table.name}: the {self.noun} could be in column {_listed(table, candidates, ' or ')}. {remedy}"
            )
        if table.predicted and self.setting == "data.label_column":
            raise UserError(
                f"{table.name}: found no {self.noun} column but those that `predict` wrote "
                f"({_listed(table, sorted(table.predicted), ', ')}). To take one for the truth, set {self.setting}."
            )
        columns = ", ".join(name for column in range(len(table.columns)) for name in _names_within(table, column))
        raise NoSuchColumn(f"{table.name}: found no {self.noun} column (the columns are {columns}). {remedy}")


TEXT = Role(
    "text",
    "data.text_column",
    (
        "text texts 文本",
        "sentence sentences content contents review reviews review_text review_body comment comments comment_text "
        "tweet tweets tweet_text full_text body document article paragraph passage message utterance phrase sms "
        "feedback 内容 內容 正文 评论 評論 评论内容 评价内容 文本内容 句子",
    ),
)


def header_names(roles: Iterable[Role], requested: Iterable[str | None]) -> set[str]:
    """Return the keys of the names by which a header is known. A number names a column in any file."""
    usual = [name for role in roles for name in role.usual_names]
    keys = {name_key(str(name)) for name in [*usual, *requested] if name}
    return {key for key in keys if key and not key.isdigit()}


def column_called(table: Table, name: str, setting: str | None) -> int:
    name = str(name).strip()  # YAML makes a number of `text_column: 2`
    for key in (str.strip, name_key):  # as spelt, and then in any case and punctuation
        matches = [index for index, column in enumerate(table.columns) if column and key(column) == key(name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise UserError(f"{table.name} has {len(matches)} columns called {name}. Set {setting} to a number.")
    if name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return int(name) - 1
    titles = {own for i in range(len(table.columns)) for own in (table.title(i), *_names_within(table, i))}
    raise UserError(f"{table.name} has no column {name}, which {setting} asks for. {suggest(name, titles)}")


def columns_called(table: Table, names: str, setting: str | None) -> list[int]:
    """Find one column, or several whose names have commas between them."""
    return [
        column_called(table, name, setting) for name in ([names] if names in table.columns else str(names).split(","))
    ]


def nested_data(table: Table, row: Row, column: int, noun: str, setting: str) -> UserError:
    """Return the error for a cell that has fields of its own where one `noun` was expected."""
    fields = [name for name in _dotted(table.title(column), row.cells[column]) if name != table.title(column)]
    choices = f"one of its fields: {', '.join(fields[:_MOST_FIELDS])}" if fields else "another column"
    return UserError(
        f"{table.where(row)}: {table.title(column)} holds nested data, not {noun}. Set {setting} to {choices}."
    )


def _names_within(table: Table, column: int) -> list[str]:
    """List a column's name or, if it is nested, the dotted names of its first fields."""
    cell = next((row.cells[column] for row in table.sample if row.cells[column] not in (None, [], {})), None)
    return _dotted(table.title(column), cell)[:_MOST_FIELDS]


def _dotted(name: str, cell: object) -> list[str]:
    if isinstance(cell, list) and cell and isinstance(cell[0], dict):
        cell = cell[0]
    if not isinstance(cell, dict) or not cell:
        return [name]
    return [own for key, value in cell.items() for own in _dotted(f"{name}.{key}", value)]


def prose_columns(table: Table, taken: Collection[int | None] = ()) -> list[int]:
    """Find the columns that read like sentences, for tables whose names tell nothing."""

    def is_prose(column: int) -> bool:
        cells = [row.cells[column] for row in table.sample]
        texts = [cell[:200] for cell in cells if isinstance(cell, str) and cell.strip()]
        varied = len(set(texts)) > min(len(texts) / 2, 100)  # which class names of several words are not
        sentences = [text for text in texts if _PROSE.search(text)]
        return varied and len(sentences) >= len(texts) / 2

    free = table.free_columns(taken)
    if len(free) != 1:
        return list(filter(is_prose, free))
    cells = table.filled(free[0])  # the one column that is left may hold single words, but not figures
    figures = [cell for cell in cells if _FIGURE.fullmatch(cell_text(cell)[:200])]
    return [] if len(figures) > len(cells) / 2 else free


def text_at(table: Table, row: Row, column: int, joiner: str = " ", setting: str = "data.text_column") -> str:
    """Return the text in a cell, which may be a list of words or sentences."""
    cell = row.cells[column]
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        cell = joiner.join(cell)
    if isinstance(cell, list | dict):
        raise nested_data(table, row, column, "text", setting)
    return cell_text(cell)


def _listed(table: Table, columns: Iterable[int], separator: str) -> str:
    return separator.join(map(table.title, columns))
