"""Using a checkpoint: scoring it on labelled data, predicting, and answering one question."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from typing import Any

from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.files.sources import Source
from hf_pretrain.inference.predictors import Network, Predictor, open_predictor
from hf_pretrain.messages import UserError
from hf_pretrain.tasks.codec import ROWS_AT_ONCE
from hf_pretrain.tasks.loading import codec_for
from hf_pretrain.tasks.qa import QuestionAnswering
from hf_pretrain.tasks.readers import Question
from hf_pretrain.tasks.task import Prediction
from hf_pretrain.training.arguments import inference_threads
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoint, load_tokenizer
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.recipe import Recipe, Settings


def evaluate_task(model: Checkpoint, data: Source, settings: Settings | None) -> dict[str, Any]:
    predictor = open_predictor(model, settings)
    task = predictor.task
    assert task is not None
    rows = task.read(data, task.settings)
    return predictor.evaluate(islice(rows, task.settings.max_valid_rows))


def predict(model: Checkpoint, data: Source, *, settings: Settings | None = None) -> Iterator[Prediction]:
    """One result for each line or row of `data`, in order, as they are computed.

    A result has `label` and `score`; or `words` and `tags`; or `answer`, `start`, `end` and `score`; or, for a
    checkpoint with no task head, `embedding`. To give texts rather than paths, pass `iter(texts)`.
    """
    threads = inference_threads(settings)
    with configured(threads):
        predictor = open_predictor(as_checkpoint(model), settings)
        predictions = predictor.predictions(predictor.read(data))

    def next_chunk() -> list[Prediction]:
        with configured(threads):  # left before each yield, so that the caller's code runs under its own settings
            return [prediction for _, prediction in islice(predictions, ROWS_AT_ONCE)]

    def results() -> Iterator[Prediction]:
        while chunk := next_chunk():
            yield from chunk
        predictor.report_truncation("inputs")

    return results()


def answer_question(
    model: Checkpoint | PreTrainedModel,
    question: str,
    passage: str,
    *,
    tokenizer: PreTrainedTokenizerFast | None = None,
    settings: Settings | None = None,
) -> Prediction:
    """The `answer`, which is `passage[start:end]`, and its `score`. For many questions, pass a loaded model."""
    predictor: Predictor
    if isinstance(model, PreTrainedModel):
        recipe = Recipe.of("inference", settings or {})
        recipe.refuse("model", "tokenizer", "training", because="a loaded model takes data.* settings only")
        codec = codec_for(model.config, tokenizer or load_tokenizer(model.name_or_path), recipe)
        predictor = Network(codec, model)
    elif tokenizer is not None:
        raise UserError("A checkpoint has its own tokenizer. Pass `tokenizer` only with a loaded model.")
    else:
        predictor = open_predictor(as_checkpoint(model), settings)
    if not isinstance(predictor.task, QuestionAnswering):
        raise UserError("This checkpoint has no head for questions. Fine-tune it with the recipe `qa` first.")
    # A loaded model is its caller's, and runs under its caller's settings.
    with nullcontext() if isinstance(model, PreTrainedModel) else configured(inference_threads(settings)):
        [(_, answer)] = predictor.predictions([Question(question, passage, None, "the question")])
    predictor.report_truncation("inputs")
    return answer
