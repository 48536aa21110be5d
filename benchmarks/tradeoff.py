"""The README's chart of accuracy against speed: scikit-learn, our families, a teacher and its student.

    python benchmarks/tradeoff.py --data few_labels/banking77 --runs runs --plot docs/tradeoff.png

`--runs` is the output of `few_labels.py classes` and `distillation.py classes`. The speed is that of one call on the
dev texts, from strings to labels, by a model that has not met them before.
"""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from few_labels import scikit_learn_model, texts_and_labels
from measuring import parser_for, print_row

import hf_pretrain
from hf_pretrain.cli import process
from hf_pretrain.drawing import COLOURS, GREY, drawing, name_points
from hf_pretrain.models import FAMILIES


def ours(checkpoint: Path, threads: int) -> Callable[[list[str]], list[str]]:
    model = hf_pretrain.load(checkpoint, settings={"training.threads": threads})
    return lambda texts: [answer["label"] for answer in model(texts)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=Path, required=True)
    parser.add_argument("--plot", required=True)
    arguments = parser.parse_args()
    stem, threads = arguments.runs / arguments.data.name, arguments.threads
    student = Path(f"{stem}-word2vec-student")
    systems = {"scikit-learn": (scikit_learn_model(arguments.data).predict, GREY)}
    systems |= {family: (ours(Path(f"{stem}-1000-{family}"), threads), COLOURS[0]) for family in FAMILIES}
    systems["MiniLM, the teacher"] = ours(student / "teacher", threads), COLOURS[1]
    systems["word2vec, its student"] = ours(student, threads), COLOURS[1]

    texts, labels = texts_and_labels(arguments.data, "dev")
    points = []
    print_row("system", "texts a second", "accuracy")
    for name, (classify, _) in systems.items():
        classify(["a first call is slow"])
        start = time.perf_counter()
        answers = classify(texts)
        points.append((len(texts) / (time.perf_counter() - start), float(np.mean(np.array(answers) == labels))))
        print_row(name, *points[-1])

    with drawing(arguments.plot, 6.4, 3.6) as figure:
        axes, colours = figure.subplots(), [colour for _, colour in systems.values()]
        axes.scatter(*np.transpose(points), c=colours, s=36)
        axes.set(xscale="log", xlabel=f"texts a second, on {threads} cores", ylabel="accuracy")
        axes.set_title(f"{arguments.data.name}: {len(set(labels))} classes, from 1,000 labels")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.margins(0.12)
        name_points(axes, np.array(points), list(systems), colours)


if __name__ == "__main__":
    process.set_up()  # the command line's log and allocator
    main()
