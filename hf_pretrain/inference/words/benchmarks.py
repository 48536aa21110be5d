"""Scores on analogies and word similarities, by gensim's rules, with all that limits them said aloud."""

from scipy import stats

from hf_pretrain.inference.words.files import Analogies, Similarities
from hf_pretrain.inference.words.space import WordSpace
from hf_pretrain.messages import UserError
from hf_pretrain.training.results import Results


def score_benchmark(space: WordSpace, benchmark: Analogies | Similarities) -> Results:
    case = "ignoring" if space.ignore_case else "minding"
    limits = f"Among the model's {len(space.words):,} most frequent words (data.max_words), "
    limits += f"{case} case (data.ignore_case)."
    if isinstance(benchmark, Analogies):
        results = _analogies(space, benchmark)
        meaning = "accuracy leaves out questions with an unknown word; accuracy_of_all counts them as wrong."
    else:
        results = _similarities(space, benchmark)
        meaning = "Pairs with an unknown word are left out."
    return results | {"words": len(space.words), "note": f"{limits} {meaning}"}


def _analogies(space: WordSpace, benchmark: Analogies) -> Results:
    def figures(solved: list[bool], asked: int) -> dict[str, float | None]:
        accuracy = sum(solved) / len(solved) if solved else None
        return {"accuracy": accuracy, "coverage": len(solved) / asked, "accuracy_of_all": sum(solved) / asked}

    solved: list[bool] = []
    per_class = {}
    asked = 0
    for name, questions in benchmark.sections.items():
        covered = [question for question in questions if space.knows(*question)]
        section_solved = space.solves(covered)
        per_class[name] = figures(section_solved, len(questions)) | {"support": len(questions)}
        solved += section_solved
        asked += len(questions)
    _require_coverage(len(solved), 1, asked)
    return {
        "metrics": figures(solved, asked),
        "rows": len(solved),
        "per_class": per_class if len(per_class) > 1 else {},
    }


def _similarities(space: WordSpace, benchmark: Similarities) -> Results:
    known = [pair for pair in benchmark.pairs if space.knows(*pair[:2])]
    _require_coverage(len(known), 2, len(benchmark.pairs))
    cosines = [float(space.vector(first) @ space.vector(second)) for first, second, _ in known]
    judged = [score for _, _, score in known]
    varies = len(set(cosines)) > 1 and len(set(judged)) > 1
    metrics = {
        "spearmanr": float(stats.spearmanr(cosines, judged).statistic) if varies else None,
        "pearson": float(stats.pearsonr(cosines, judged).statistic) if varies else None,
        "coverage": len(known) / len(benchmark.pairs),
    }
    return {"metrics": metrics, "rows": len(known)}


def _require_coverage(covered: int, least: int, asked: int) -> None:
    if covered < least:
        raise UserError(
            f"The model has all the words of only {covered} of the {asked:,} rows, too few to score. It must know them "
            "as whole words: check the language, or pre-train with tokenizer.kind=word_first on segmented text."
        )
