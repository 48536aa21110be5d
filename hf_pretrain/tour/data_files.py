"""The demo's `data/` folder, which may be the very one that a user keeps their own files in."""

import json
from pathlib import Path

from hf_pretrain.messages import UserError
from hf_pretrain.storage import read_json, write_json
from hf_pretrain.text.cache import digest
from hf_pretrain.tour.material import Paragraph

_WRITTEN = ".written.json"  # a digest of each file, as the demo left it


class DataFiles:
    """The files that the demo trains on. `splits` are the rows of each, by its stem."""

    def __init__(self, demo_folder: Path, splits: dict[str, list[Paragraph]]) -> None:
        self.folder = demo_folder / "data"
        self.contents = {}
        for stem, rows in splits.items():
            lines = (json.dumps({"text": row.altered or row.text, "label": row.label}) for row in rows)
            self.contents[f"{stem}.jsonl"] = "".join(f"{line}\n" for line in lines)

    def require_room(self) -> None:
        """Refuse to replace a file that the demo did not write, or that has been edited since."""
        written = read_json(self.folder / _WRITTEN) or {}
        for name, content in self.contents.items():
            path = self.folder / name
            harmless = digest(content), written.get(name)
            if path.exists() and digest(path.read_text("utf-8", errors="replace")) not in harmless:
                raise UserError(f"{path} would be lost. Move it away, or choose another --output.")

    def write(self) -> list[Path]:
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, content in self.contents.items():
            (self.folder / name).write_text(content, "utf-8")
        write_json(self.folder / _WRITTEN, {name: digest(content) for name, content in self.contents.items()})
        return [self.folder / name for name in self.contents]
