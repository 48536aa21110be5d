"""What every picture shares: a style, a font that has Chinese, and labels that stay text."""

import io
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hf_pretrain import storage
from hf_pretrain.messages import UserError, log

if TYPE_CHECKING:  # only a command that draws waits for Matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.text import Text
    from matplotlib.transforms import Bbox

Picture = str | os.PathLike[str]  # where to save one

# Okabe and Ito's, which colour-blind readers can tell apart
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
GREY = "#6b7280"
_SUFFIXES = (".png", ".svg", ".pdf")
_PLACES = [(across, up) for up in (0, 8, -8, 16, -16) for across in (6, -6)]  # of a name, in points from its mark
_CHINESE_FONTS = re.compile("CJK|Source Han|WenQuanYi|PingFang|Hiragino Sans GB|Heiti|YaHei|SimHei|Noto Sans SC")
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # or "$5 and $6" would be a formula
    "svg.hashsalt": "hf-pretrain",  # the same picture is the same bytes
}


@cache
def _font_families() -> list[str]:
    """List Matplotlib's own font, and then those with Chinese: the system's, and that of the extra `fonts`."""
    from matplotlib.font_manager import fontManager

    with suppress(PackageNotFoundError):
        font = distribution("noto-cjk-sans-otc").locate_file("noto_cjk_sans_otc/NotoSansCJK-Regular.ttc")
        fontManager.addfont(str(font))
    chinese = filter(_CHINESE_FONTS.search, fontManager.get_font_names())
    return ["DejaVu Sans", *sorted(chinese, key=lambda name: (" SC" not in name, "Mono" in name, name))]


def require_picture_path(path: Picture | None) -> None:
    if path is not None and (Path(path).suffix.lower() not in _SUFFIXES or Path(path).is_dir()):
        raise UserError(f"Cannot draw to {path}. Give --plot a file that ends in {', '.join(_SUFFIXES)}.")


@contextmanager
def drawing(target: Picture | io.StringIO, width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure, and save it when the block ends.

    Args:
        target: A file, or a buffer that receives SVG.
        width: In inches.
        height: In inches.
    """
    import matplotlib.style
    from matplotlib.figure import Figure

    style = _STYLE | {"font.family": _font_families()}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = Figure((width, height), layout="constrained")
        yield figure
        if isinstance(target, io.StringIO):
            figure.savefig(target, format="svg", metadata={"Date": None, "Creator": None})
        else:
            with storage.atomic_write(Path(target)) as scratch:
                figure.savefig(scratch, dpi=160)
    if any("missing from font" in str(warning.message) for warning in caught):
        log.warning(
            "The fonts lack some characters of the labels, which are drawn as boxes. "
            "For Chinese, run: pip install 'hf-pretrain[fonts]'"
        )


def label(text: str, most: int = 24) -> str:
    """Put a user's `text` on one line of at `most` so many characters, without those that SVG cannot hold."""
    text = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", " ", text).split())
    return text if len(text) <= most else text[: most - 1] + "…"


def name_points(axes: "Axes", points: np.ndarray, names: list[str], colours: list[str], size: float = 9) -> None:
    """Write each name beside its point, where it covers least. Call this last, since it measures the layout.

    Args:
        axes: Where the points are drawn.
        points: [points, 2], in the coordinates of the data.
        names: One for each point.
        colours: One for each name.
        size: Of the letters, in points.
    """
    from matplotlib.transforms import Bbox

    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.draw_without_rendering()
    frame = axes.get_window_extent()
    taken = [Bbox.from_bounds(x - 4, y - 4, 8, 8) for x, y in axes.transData.transform(points)]
    for point, name, colour in zip(points, names, colours, strict=True):
        text = axes.annotate(name, point, (0, 0), textcoords="offset points", color=colour, size=size, in_layout=False)
        clashes = {}
        for place in _PLACES:
            box = _move(text, place)
            corners_outside = 2 - frame.count_contains(box.get_points())
            clashes[place] = box.count_overlaps(taken) + 2 * corners_outside
        taken.append(_move(text, min(clashes, key=clashes.__getitem__)))


def _move(text: "Text", place: tuple[int, int]) -> "Bbox":
    """Put `text` at an offset from its mark, and return the box that it then covers."""
    text.set(position=place, ha="left" if place[0] > 0 else "right", va="center")
    return text.get_window_extent()
