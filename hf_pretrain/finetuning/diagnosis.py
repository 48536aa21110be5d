"""Whether a fine-tuned model has learned its task, judged beside the best constant answer."""

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.data.splitting import sample
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.messages import log
from hf_pretrain.training.results import Results

UNDERFITTED, NO_BETTER = "underfitted", "no better than the constant answer"

_CHECKED_ROWS = 300
_ENOUGH = 0.4  # of the way from the constant answer's score to a perfect one, on the training rows


def diagnose(name: str, predictor: Predictor[Row], train: list[Row], results: Results) -> list[str]:
    """Warn of each fault under the model's `name`, and return them. `results` are those of the validation rows."""
    faults = []
    rows = sample(train, _CHECKED_ROWS, seed=0)
    scoring = predictor.task.score(zip(rows, predictor.predict(rows), strict=True))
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
