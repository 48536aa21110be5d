"""A comparison's results as one page that needs no other file, no network and no script."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import numpy as np

from hf_pretrain import storage
from hf_pretrain.comparison.candidates import MAJORITY
from hf_pretrain.comparison.confusion import MAX_CLASSES
from hf_pretrain.comparison.record import Curve, Record
from hf_pretrain.comparison.verdict import ROWS_PRICED
from hf_pretrain.drawing import COLOURS, GREY, drawing, label, name_points
from hf_pretrain.tasks.task import Results

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PAGE = "report.html"

_MAX_HEADING = 80  # characters in all of a matrix's column names. Beyond these, the columns are numbered.


def write_page(path: Path, results: Results) -> None:
    """Write the page of a comparison's `results` to `path`."""
    scored = [model for model in results["models"] if "metrics" in model]
    priced = [model for model in scored if model["name"] != MAJORITY]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.get_template("page.html").render(
        **results,
        scored=scored,
        max_classes=MAX_CLASSES,
        max_heading=_MAX_HEADING,
        cost_chart=_score_against_cost(priced, results) if priced else None,
        curves={
            model["name"]: _loss_curves(model)
            for model in scored
            if model.get("training_loss") or model.get("pretraining_loss")
        },
    )
    with storage.atomic_write(path) as scratch:
        scratch.write_text(page, "utf-8", errors="replace")


def _data_url(svg: io.StringIO) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue().encode()).decode()


def _score_against_cost(models: list[Record], results: Results) -> str:
    from matplotlib.ticker import LogLocator, NullFormatter

    metric = results["metric"]
    points = np.array([(model["cost"], model["metrics"][metric]) for model in models])
    lows, highs = np.transpose([model["interval"][metric] for model in models])
    colours = [_colour(model, results["recommended"]) for model in models]
    svg = io.StringIO()
    with drawing(svg, 5, 3.6) as figure:
        axes = figure.subplots()
        axes.vlines(points[:, 0], lows, highs, colours, alpha=0.4)
        axes.scatter(points[:, 0], points[:, 1], c=colours, zorder=3)
        axes.set(xscale="log", xlabel=f"seconds to train and to predict {ROWS_PRICED:,} rows", ylabel=metric)
        axes.set_xlim(points[:, 0].min() / 2, points[:, 0].max() * 2.5)
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(lambda seconds, _: f"{seconds:,.10g}")
        name_points(axes, points, [label(model["name"]) for model in models], colours)
    return _data_url(svg)


def _colour(model: Record, recommended: str) -> str:
    if model["name"] == recommended:
        return COLOURS[1]
    return COLOURS[0] if model["as_good_as_best"] else GREY


def _loss_curves(model: Record) -> str:
    stages = {"pre-training": model["pretraining_loss"], "fine-tuning": model["training_loss"]}
    twin = model.get("from_random_weights", {}).get("training_loss")
    # A head that was only fitted has no curve, though its twin has.
    curves = {name: curve for name, curve in stages.items() if curve or (twin and name == "fine-tuning")}
    svg = io.StringIO()
    with drawing(svg, 4.4, 2) as figure:
        [panels] = figure.subplots(1, len(curves), squeeze=False)
        for axes, (name, curve) in zip(panels, curves.items(), strict=True):
            if curve:
                _plot_curve(axes, curve, "-", COLOURS[0])
            axes.set(title=name, xlabel="step")
            axes.locator_params(nbins=4)
        if twin:
            _plot_curve(panels[-1], twin, "--", GREY)
    return _data_url(svg)


def _plot_curve(axes: "Axes", curve: Curve, style: str, colour: str) -> None:
    steps, losses = np.transpose(curve)
    marker = "." if len(curve) < 3 else ""  # a line through so few points is hard to see
    axes.plot(steps, losses, style, color=colour, linewidth=1.2, marker=marker)
