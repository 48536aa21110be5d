"""The pictures of `explore`."""

import math
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from hf_pretrain.drawing import COLOURS, GREY, Picture, drawing, label, name_points

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "os^Dv"
_IN_A_ROW = 3  # panels


class Senses(TypedDict):
    """What one model makes of a word in several sentences."""

    name: str
    groups: list[int]  # of each sentence, from 1
    separation: float | None  # the groups' mean silhouette
    cosines: list[list[float]]


class Attention(TypedDict):
    name: str
    tokens: list[str]
    weights: list[list[float]]  # [from, to]


def _on_a_plane(vectors: np.ndarray) -> np.ndarray:
    """Project `vectors` [points, width] on their first two principal components."""
    left, spread, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    return np.pad(left * spread, ((0, 0), (0, 2)))[:, :2].round(4)


def _bare(axes: "Axes") -> None:
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="#d1d5db")


def draw_words(path: Picture, words: list[str], vectors: np.ndarray, given: int) -> None:
    """Draw `words` by their `vectors`. The first `given` are the question, and arrows join an analogy's pairs."""
    points = _on_a_plane(vectors)
    with drawing(path, 6.4, 4.8) as figure:
        axes = figure.subplots()
        colours = [COLOURS[1]] * given + [COLOURS[0]] * (len(words) - given)
        axes.scatter(points[:, 0], points[:, 1], c=colours, s=24)
        axes.margins(0.15)
        _bare(axes)
        asked = [label(word) for word in words[:given]]
        is_analogy = given == 3
        axes.set_title("{} is to {} as {} is to …".format(*asked) if is_analogy else f"The neighbours of {asked[0]}")
        axes.set_xlabel("the first two principal components of these vectors", color=GREY)
        if is_analogy and len(words) > given:
            for start in (0, 2):
                axes.annotate("", points[start + 1], points[start], arrowprops={"arrowstyle": "->", "color": GREY})
        name_points(axes, points, [*map(label, words)], colours, size=11)


def draw_senses(
    path: Picture, word: str, sentences: list[str], models: list[Senses], vectors: list[np.ndarray]
) -> None:
    planes = [*map(_on_a_plane, vectors)]
    reach = 1.3 * max(np.abs(planes).max(), 0.05)  # one scale for all, so that a single point looks like one
    columns = min(len(models), _IN_A_ROW)
    rows = math.ceil(len(models) / columns)
    key_height = 0.19 * len(sentences) + 0.1  # inches
    with drawing(path, max(6.4, 3.3 * columns), 3.4 * rows + key_height + 0.3) as figure:
        figure.suptitle(f"“{label(word)}” in {len(sentences)} sentences")
        panels, key = np.asarray(figure.subfigures(2, height_ratios=[3.4 * rows, key_height]))
        for number, (model, points) in enumerate(zip(models, planes, strict=True), 1):
            _draw_groups(panels.add_subplot(rows, columns, number), model, points, reach)
        lines = [f"{number}. {_around(word, text, 30 * max(columns, 3))}" for number, text in enumerate(sentences, 1)]
        key.text(0.02, 0.98, "\n".join(lines), va="top", linespacing=1.3)


def _draw_groups(axes: "Axes", model: Senses, points: np.ndarray, reach: float) -> None:
    """Draw one model's panel. A point is named by the numbers of the sentences that fall on it."""
    groups = np.array(model["groups"]) - 1
    for group in set(groups):
        x, y = points[groups == group].T
        axes.scatter(x, y, color=COLOURS[group], marker=_MARKERS[group], s=40)
    spots, spot_of = np.unique(points, axis=0, return_inverse=True)
    if len(spots) == 1:
        names = ["all"]
        finding = "a single point"
    else:
        names = [" ".join(map(str, np.flatnonzero(spot_of == spot) + 1)) for spot in range(len(spots))]
        finding = f"{groups.max() + 1} groups, separation {model['separation']:.2f}" if model["separation"] else ""
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect=1)
    axes.set_title(f"{label(model['name'], 36)}\n{finding}")
    _bare(axes)
    name_points(axes, spots, names, ["black"] * len(spots))


def _around(word: str, text: str, room: int) -> str:
    """Return as much of `text` as fits in the `room` of so many letters, with `word` in it."""
    if len(text.encode()) >= 2 * len(text):  # mostly Chinese, whose characters take the room of two letters
        room //= 2
    centred = text.lower().find(word.lower()) - room // 2
    start = max(0, min(centred, len(text) - room))
    excerpt = label(text[start:], room)
    return f"…{excerpt}" if start > 0 else excerpt


def draw_attention(path: Picture, models: list[Attention]) -> None:
    from matplotlib.colors import PowerNorm

    side = min(1.6 + 0.2 * max(len(model["tokens"]) for model in models), 14)
    with drawing(path, side * len(models) + 0.8, side + 0.3) as figure:
        panels = figure.subplots(1, len(models), squeeze=False)[0]
        for axes, model in zip(panels, models, strict=True):
            weights = np.ma.masked_equal(model["weights"], 0)  # what a token cannot see is left blank
            image = axes.imshow(weights, cmap="viridis", norm=PowerNorm(0.5, 0, 1))
            places = range(0, len(model["tokens"]), math.ceil(len(model["tokens"]) / 64))
            names = [label(model["tokens"][place], 14) for place in places]
            axes.set_xticks(places, names, rotation=90)
            axes.set_yticks(places, names)
            axes.set(title=label(model["name"], 36), xlabel="looks at", ylabel="this token")
        figure.colorbar(image, ax=panels, shrink=0.7, label="share of its attention")
