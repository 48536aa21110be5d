"""What the records of earlier formats mean today."""

from pathlib import Path

from hf_pretrain.storage import read_json
from hf_pretrain.training.checkpoint import Checkpoint


def splits_by_exact_text(output: Path) -> bool:
    """Tell whether the run in `output` began before format 3, and so must go on with the rows that it held out then."""
    record = read_json(output / "run.json")
    if record is None or all(path.name in ("run.json", ".lock") for path in output.iterdir()):
        return False
    return record.get("defaults", {}).get("split", {}).get("by_exact_text", record.get("format_version") in (1, 2))


def hash_of_training_rows(checkpoint: Checkpoint) -> str | None:
    """Before format 3, a hash of the whole training file was all that a checkpoint recorded of its rows."""
    identity = (read_json(Path(checkpoint, "run.json")) or {}).get("identity", {})
    return None if "--teacher" in identity else identity.get("the train data")
