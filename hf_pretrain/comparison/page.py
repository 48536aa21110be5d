"""A comparison's results as one page that needs no other file, no network and no script."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from hf_pretrain import storage
from hf_pretrain.comparison.candidates import MAJORITY
from hf_pretrain.comparison.verdict import ROWS_PRICED
from hf_pretrain.drawing import COLOURS, GREY, drawing, label, name_points

PAGE = "report.html"


def write_page(path: Path, results: dict[str, Any]) -> None:
    scored = [model for model in results["models"] if "metrics" in model]
    priced = [model for model in scored if model["name"] != MAJORITY]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.get_template("page.html").render(
        **results,
        scored=scored,
        rows_priced=ROWS_PRICED,
        cost_chart=_score_against_cost(priced, results) if priced else None,
        curves={model["name"]: _loss_curves(model) for model in scored if model.get("training_loss")},
    )
    with storage.atomic_write(path) as scratch:
        scratch.write_text(page, "utf-8", errors="replace")


def _address(svg: io.StringIO) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue().encode()).decode()


def _score_against_cost(models: list[dict[str, Any]], results: dict[str, Any]) -> str:
    from matplotlib.ticker import LogLocator, NullFormatter

    metric, svg = results["metric"], io.StringIO()
    points = np.array([(model["cost"], model["metrics"][metric]) for model in models])
    colours = [
        COLOURS[1] if model["name"] == results["recommended"] else COLOURS[0] if model["as_good_as_best"] else GREY
        for model in models
    ]
    with drawing(svg, 5, 3.6) as figure:
        axes = figure.subplots()
        axes.vlines(points[:, 0], *np.transpose([model["interval"][metric] for model in models]), colours, alpha=0.4)
        axes.scatter(*points.T, c=colours, zorder=3)
        axes.set(xscale="log", xlabel=f"seconds to train and to predict {ROWS_PRICED:,} rows", ylabel=metric)
        axes.set_xlim(points[:, 0].min() / 2, points[:, 0].max() * 2.5)
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(lambda seconds, _: f"{seconds:,.10g}")
        name_points(axes, points, [label(model["name"]) for model in models], colours)
    return _address(svg)


def _loss_curves(model: dict[str, Any]) -> str:
    random = model.get("from_random_weights", {}).get("training_loss")
    stages = {"pre-training": [model["pretraining_loss"]], "fine-tuning": [model["training_loss"], random]}
    stages, svg = {name: curves for name, curves in stages.items() if curves[0]}, io.StringIO()
    with drawing(svg, 4.4, 2) as figure:
        for axes, (name, curves) in zip(figure.subplots(1, len(stages), squeeze=False)[0], stages.items(), strict=True):
            for curve, colour, line in zip(filter(None, curves), (COLOURS[0], GREY), ("-", "--"), strict=False):
                axes.plot(*np.transpose(curve), line, color=colour, linewidth=1.2, marker="." * (len(curve) < 3))
            axes.set(title=name, xlabel="step")
            axes.locator_params(nbins=4)
    return _address(svg)
