"""Rasa's training data, as a table of each example's text, intent and entities."""

import json
import re
from collections.abc import Collection, Iterator

import yaml

from hf_pretrain.data.decoding import MOST_CHARACTERS, TextFile
from hf_pretrain.data.file import File
from hf_pretrain.data.sources import Part
from hf_pretrain.data.tables import Row, Table
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.messages import Tally

_COLUMNS = ["text", "intent", "entities"]
_NLU = re.compile(r"\s*(version:.*\s+)?nlu:\s+- ")
_NLU_SECTION = re.compile(r"^nlu *:\s*(#.*\n\s*)*-\s", re.MULTILINE)
_DIALOGUE = re.compile(r"^(stories|rules) *:\s*(#.*\n\s*)*- (story|rule) *:|^responses *:\s+utter_", re.MULTILINE)
_YAML = (".yml", ".yaml")
_HEAD = 1 << 18  # in which the examples begin
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_HEADING = re.compile(r"##\s*(intent|synonym|regex|lookup)\s*:(.*)")
# [text](entity), [text](entity:synonym), [text]{"entity": ...} or [text][{"entity": ...}, ...]
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\(([^:)]+)(?::[^)]*)?\)|(\{[^}]+\}|\[\s*\{.*?\}\s*\]))")


def has_examples(part: Part) -> bool:
    if not isinstance(part, File) or part.suffix not in (*_YAML, ".md"):
        return False
    head = part.head(_HEAD).decode("utf-8-sig", "replace")
    return bool(_NLU_SECTION.search(head) if part.suffix in _YAML else _HEADING.match(_COMMENT.sub("", head).lstrip()))


def lacking_examples(parts: Collection[Part]) -> set[str]:
    """Name the stories, rules and lookup tables among a folder's files, if it is Rasa's."""
    if not any(map(has_examples, parts)):
        return set()
    files = [part for part in parts if isinstance(part, File) and part.suffix in (*_YAML, ".md", ".txt")]
    return {file.name for file in files if not has_examples(file)}


def from_text(file: TextFile, asked: Collection[str], labelled: bool, report: Tally) -> Table | None:
    """Read the YAML of Rasa 2 and later, or the Markdown of Rasa 1."""
    head = file.head(_HEAD)
    if _NLU.match(head) or (file.file.suffix in _YAML and (_NLU_SECTION.search(head) or _DIALOGUE.search(head))):
        examples = _in_yaml(file)
    elif _HEADING.match(_COMMENT.sub("", head).lstrip()):
        examples = _in_markdown(file)
    else:
        return None
    rows = [_row(number, intent.strip(), marked.strip(), file.name) for number, intent, marked in examples]
    return Table(file.name, _COLUMNS, lambda: iter(rows), annotated=(1, 2))


def from_json(table: Table, asked: Collection[str], labelled: bool, report: Tally) -> Table | None:
    """Read `common_examples`, in which an example with no entities may lack their key."""
    if not labelled or not {*_COLUMNS} <= {*table.columns} or table.unit != "record":
        return None
    rows = [(row, cells | {"entities": cells["entities"] or []}) for row, cells in table.named_rows()]
    has_none = len(table.columns) == len(_COLUMNS) and not any(cells["entities"] for _, cells in rows)
    return table.derived(rows, annotated=["entities"] * has_none)  # as the file of one intent may


def _in_yaml(file: TextFile) -> Iterator[tuple[int, str, str]]:
    """Yield each example's line, intent and text. Nodes know their lines, and keep an intent such as `yes` as spelt."""
    try:
        document = yaml.compose(file.head(MOST_CHARACTERS), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        where = f"{file.name}, line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else file.name
        raise UserError(f"{where}: not valid YAML ({getattr(error, 'problem', str(error)[:60])}). Mend it.") from None
    for block in map(_fields, _items(_fields(document).get("nlu"))):
        intent, examples = block.get("intent"), block.get("examples")
        if not isinstance(intent, yaml.ScalarNode):  # a synonym, a regex or a lookup table
            continue
        if isinstance(examples, yaml.ScalarNode):
            for number, line in enumerate(map(str.strip, examples.value.split("\n")), examples.start_mark.line + 2):
                if line.startswith("-"):
                    yield number, intent.value, line[1:]
                elif line and not line.startswith("#"):  # Rasa passes over it too
                    log.warning(f"{file.name}, line {number}: skipped, since an example starts with a dash.")
        for item in _items(examples):  # each with its own metadata
            if isinstance(text := _fields(item).get("text", item), yaml.ScalarNode):
                yield text.start_mark.line + 1, intent.value, text.value


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}


def _items(node: yaml.Node | None) -> list[yaml.Node]:
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _in_markdown(file: TextFile) -> Iterator[tuple[int, str, str]]:
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), file.head(MOST_CHARACTERS))
    intent = None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith("##"):
            heading = _HEADING.match(line)
            intent = heading[2] if heading and heading[1] == "intent" else None
        elif intent and line.startswith(("-", "*", "+")):
            yield number, intent, line[1:]


def _row(number: int, intent: str, marked: str, name: str) -> Row:
    text, entities, end = "", [], 0
    for match in _ENTITY.finditer(marked):
        text, end = text + marked[end : match.start()], match.end()
        try:
            given = {"entity": match[2]} if match[2] else json.loads(match[3])
            labels = [each["entity"] for each in (given if isinstance(given, list) else [given])]
        except (ValueError, KeyError, TypeError):
            raise UserError(f'{name}, line {number}: write the entity as [{match[1]}]{{"entity": "NAME"}}.') from None
        entities += [[len(text), len(text) + len(match[1]), label, match[1]] for label in labels]
        text += match[1]
    return Row(number, [text + marked[end:], intent, entities])
