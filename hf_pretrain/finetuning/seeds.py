"""The same fine-tuning with several seeds: a folder for each, and the mean and deviation of their scores."""

from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean, stdev

from hf_pretrain.messages import UserError, log, require_count
from hf_pretrain.training.output import require_summary_folder, write_summary
from hf_pretrain.training.results import Results


def seeds_of(given: int | Iterable[int], first: int) -> list[int]:
    """A number stands for so many, counted from `first`."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        seeds = [0 if seed == 0 else require_count("A seed", seed) for seed in given]
    else:
        seeds = list(range(first, first + require_count("The number of seeds", given)))
    if len(seeds) < 2 or len(set(seeds)) < len(seeds):
        raise UserError("--seeds needs two or more, all different. For a single run, set training.seed.")
    return seeds


def run_seeds(seeds: list[int], output: Path, run: Callable[[int, Path], Results]) -> Results:
    """`run(seed, folder)` trains there, or finds that finished, so a rerun resumes and may add seeds."""
    require_summary_folder(output, "seeds")
    runs = []
    for seed in seeds:
        log.info(f"\nSeed {seed}")
        runs.append(run(seed, output / f"seed-{seed}"))
    summary = _spread(runs) | {"seeds": seeds, "seconds": sum(run["seconds"] for run in runs)}
    if "test" in runs[0]:
        summary["test"] = _spread([run["test"] for run in runs])
    return write_summary(output, summary)


def _spread(results: list[Results]) -> Results:
    """The deviation is the sample's, with n - 1."""
    by_seed = [each["metrics"] for each in results]
    columns = {name: [metrics[name] for metrics in by_seed] for name in by_seed[0]}
    return {
        "metrics": {name: fmean(values) for name, values in columns.items()},
        "deviation": {name: stdev(values) for name, values in columns.items()},
        "by_seed": by_seed,
    }
