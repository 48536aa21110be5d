"""Whether a fine-tuned model has learned its task, judged beside the best constant answer."""

from typing import Any

from transformers import PreTrainedModel

from hf_pretrain.data.splitting import sample
from hf_pretrain.encoding.codec import TaskCodec
from hf_pretrain.messages import log

UNDERFITTED, NO_BETTER = "underfitted", "no better than the constant answer"

_CHECKED_ROWS = 300
_ENOUGH = 0.4  # of the way from the constant answer's score to a perfect one, on the training rows


def diagnose(
    name: str, codec: TaskCodec[Any], model: PreTrainedModel, train: list[Any], results: dict[str, Any]
) -> list[str]:
    """Warns of each fault under the model's `name`, and returns them. `results` are those of the validation rows."""
    faults = []
    scoring = codec.task.score(codec.predictions(model, sample(train, _CHECKED_ROWS, seed=0)))
    metric, score = next(iter(scoring.metrics().items()))
    constant = scoring.baseline()[metric]
    if score < constant + _ENOUGH * (1 - constant):
        faults.append(UNDERFITTED)
        log.warning(
            f"{name} is underfitted: on its own training rows its {metric} is {score:.3f}, where a constant answer "
            f"has {constant:.3f}. Raise training.num_train_epochs or training.learning_rate, or check the labels."
        )
    if "baseline" in results and results["metrics"][metric] <= results["baseline"][metric]:
        advice = "" if UNDERFITTED in faults else " It needs more labelled rows."
        faults.append(NO_BETTER)
        log.warning(
            f"{name} is no better than the constant answer: its {metric} on the validation rows is "
            f"{results['metrics'][metric]:.3f}, against {results['baseline'][metric]:.3f}.{advice}"
        )
    return faults
