"""Prints the lower bounds in pyproject.toml as pins, for `make test-oldest`."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in requirements:
        if floor := re.match(r"([\w-]+)>=([\d.]+)", requirement):
            print(f"{floor[1]}=={floor[2]}")
