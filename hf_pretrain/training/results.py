"""What a run or an evaluation reports."""

from typing import Any

Results = dict[str, Any]  # the content of results.json, or a part of it; its keys depend on the command and the task
