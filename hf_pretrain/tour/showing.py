"""Each model doing what it was made for."""

from pathlib import Path

from hf_pretrain.exploration.context import senses
from hf_pretrain.exploration.reading import ExploredModel
from hf_pretrain.exploration.words import neighbors
from hf_pretrain.exploration.writing import fill, generate
from hf_pretrain.tour.material import Prompts
from hf_pretrain.training.results import Results

PICTURE = "senses.png"
_SHOWN = 6


def show(family: str, folder: Path, prompts: Prompts) -> Results:
    """Report what the model in `folder / family` `does`, and its `answers` to the `prompt`."""
    model, prompt = folder / family, prompts.opening
    if family == "nnlm":
        does, answers = "predicts the next word from the last four", _next_tokens(model, prompt)
    elif family == "gpt":
        does, answers = "writes on", [generate(model, prompt, tokens=20, temperature=0.5)]
    elif family == "bert":
        does, prompt = "fills a gap from both sides", prompts.masked
        answers = [f"{each['token']} {each['score']:.0%}" for each in fill(model, prompt, top=_SHOWN)[0]]
    elif family == "elmo":
        does, prompt = "gives a word a vector for each sentence, and these fall into groups", prompts.ambiguous
        found = senses([folder / "word2vec", model], prompt, prompts.sentences, plot=folder / PICTURE)
        grouped = sorted(zip(found["models"][-1]["groups"], found["sentences"], strict=True))
        answers = [f"({group}) {sentence}" for group, sentence in grouped]
    else:
        does, prompt = "finds the words that keep the same company", prompts.word
        answers = [each["word"] for each in neighbors(model, prompt, top=_SHOWN)]
    return {"does": does, "prompt": prompt, "answers": answers}


def _next_tokens(model: Path, opening: str) -> list[str]:
    explored = ExploredModel(model, "AutoModelForCausalLM")
    probabilities = explored.run(explored.encode(opening)).logits[0, -1].softmax(-1)
    probabilities[explored.tokenizer.all_special_ids] = 0
    scores, ids = probabilities.topk(_SHOWN)
    tokens = explored.tokenizer.convert_ids_to_tokens(ids.tolist())
    return [f"{token} {score:.0%}" for token, score in zip(tokens, scores.tolist(), strict=True)]
