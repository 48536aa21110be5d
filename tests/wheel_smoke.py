"""Builds the wheel, installs it in an empty folder, and uses it from there: `make wheel-test`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        environment = os.environ | {"PYTHONPATH": str(folder / "site"), "HF_PRETRAIN_CACHE": str(folder / "cache")}

        def python(*arguments):
            command = [sys.executable, *map(str, arguments)]
            return subprocess.run(
                command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE, text=True
            ).stdout

        python("-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, CHECKOUT)
        python("-m", "pip", "install", "--quiet", "--no-deps", "--target", folder / "site", *folder.glob("*.whl"))
        where = python("-c", "from hf_pretrain.training.recipe import find_recipe; print(find_recipe('glue/sst2'))")
        assert Path(where.strip()).resolve().is_relative_to(folder.resolve()), f"the recipes came from {where}"
        assert (folder / "site" / "hf_pretrain" / "py.typed").exists()

        listed = python(folder / "site" / "bin" / "hf-pretrain", "recipes").split()
        for recipe in (CHECKOUT / "recipes").rglob("*.yaml"):
            assert recipe.relative_to(CHECKOUT / "recipes").with_suffix("").as_posix() in listed, recipe

        text = CHECKOUT / "LICENSE"
        python("-m", "hf_pretrain", "pretrain", "gpt", "--data", text, "--valid", text, "--output", "gpt")
        metrics = json.loads((folder / "gpt" / "results.json").read_text())["metrics"]
        assert metrics["loss"] < metrics["unigram_loss"], metrics
    print("The wheel works outside the checkout.")


if __name__ == "__main__":
    main()
