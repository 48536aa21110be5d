"""The demo's data: paragraphs of prose from the docstrings of installed libraries, each with its library."""

import ast
import importlib.util
import re
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path

from hf_pretrain.tour.material import Material, Paragraph, Prompts

LIBRARIES = {"numpy": "NumPy", "scipy": "SciPy", "sklearn": "scikit-learn", "torch": "PyTorch"}

_NOT_THEIR_PROSE = {"tests", "testing", "_vendor", "externals", "_external", "array_api_compat"}
_DOCSTRING = re.compile(r'^\s*[rR]?""".*?"""', re.MULTILINE | re.DOTALL)
_CODE_OR_MARKUP = re.compile(r">>>|^\.\. |^:|----|====| : |[{}\\|=]")
_LEAST_WORDS = 12
_MIN_PLAIN_FRACTION = 0.8  # of a paragraph's words, that are letters only


_PROMPTS = Prompts(
    word="matrix",
    opening="If true, this function returns",
    masked="The number of [MASK] in the array.",
    ambiguous="order",
    sentences=[
        "We sort the values in order to find the median.",
        "The data is copied in order to avoid side effects.",
        "The default is a filter of order two.",
        "A polynomial of higher order fits the points better.",
    ],
)


def docstring_material() -> Material:
    return Material(paragraphs(), "Which library's docstring is this paragraph from?", _PROMPTS)


def paragraphs() -> list[Paragraph]:
    """List each distinct paragraph. A tenth of the source files are held out whole, since a file repeats itself."""
    found: dict[str, Paragraph] = {}
    for package, library in LIBRARIES.items():
        spec = importlib.util.find_spec(package)
        assert spec is not None and spec.origin is not None  # all four are dependencies
        root = Path(spec.origin).parent
        for path in sorted(root.rglob("*.py")):
            name = path.relative_to(root)
            if _NOT_THEIR_PROSE.isdisjoint(name.parts):
                held_out = zlib.crc32(name.as_posix().encode()) % 10 == 0
                for text in _prose(path.read_text("utf-8", errors="replace")):
                    found.setdefault(text.lower(), Paragraph(text, library, held_out))
    return list(found.values())


def _prose(source: str) -> Iterator[str]:
    for literal in _DOCSTRING.findall(source):  # parsing whole files would take ten times as long
        try:
            with warnings.catch_warnings(action="ignore"):
                docstring = ast.literal_eval(literal.strip())
        except (SyntaxError, ValueError):  # the code between two strings, rather than a string
            continue
        if not isinstance(docstring, str):
            continue
        for block in re.split(r"\n\s*\n", docstring):
            words = re.sub(r":\w+:|[`*]", "", block).split()
            plain = [word for word in words if word.strip(".,;:()").isalpha()]
            if len(plain) < max(_LEAST_WORDS, _MIN_PLAIN_FRACTION * len(words)):
                continue
            if not _CODE_OR_MARKUP.search(" ".join(block.split())):
                yield " ".join(words)
