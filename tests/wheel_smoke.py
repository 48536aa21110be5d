"""Builds the wheel, installs it in an empty folder, and uses it from there: `make wheel-test`.

A tagger that it exports must then answer in an environment that has only the export's requirements.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
TAGGER = CHECKOUT / "tests/frozen/format-2/tagging-glove"
TEXT = "The Owls chase U.S. poets in 北京."
EXPORT = f"""
import json, hf_pretrain
hf_pretrain.export_model("tagger", "onnx", "onnx")
print(json.dumps(hf_pretrain.load("tagger")({TEXT!r})["tags"]))
"""
MOST_BYTES = 250e6  # of the packages that an export needs


def ship(folder, python):
    """Export a tagger, run its README in a fresh environment, and return that one's size."""
    weights = shutil.copytree(TAGGER, folder / "tagger") / "model.safetensors.gz"
    weights.with_suffix("").write_bytes(gzip.decompress(weights.read_bytes()))
    expected, export = json.loads(python("-c", EXPORT)), folder / "onnx"
    venv.create(fresh := folder / "fresh")
    alone = fresh / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    options = ["--quiet", "--no-compile", "--no-warn-conflicts"]
    python("-m", "pip", "--python", alone, "install", *options, "-r", export / "requirements.txt")
    size = sum(path.stat().st_size for path in fresh.rglob("*") if path.is_file() and not path.is_symlink())
    assert size < MOST_BYTES, size
    example = (export / "README.md").read_text("utf-8").split("```python")[1].split("```")[0]
    script = f"{example}import json; print(json.dumps(model({TEXT!r})['tags']))"
    found = subprocess.check_output([alone, "-E", "-c", script], cwd=export).splitlines()[-1]
    assert json.loads(found) == expected, found
    return size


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

        with ThreadPoolExecutor(1) as pool:
            shipping = pool.submit(ship, folder, python)
            text = CHECKOUT / "LICENSE"
            python("-m", "hf_pretrain", "pretrain", "gpt", "--data", text, "--valid", text, "--output", "gpt")
        size = shipping.result()
        metrics = json.loads((folder / "gpt" / "results.json").read_text())["metrics"]
        assert metrics["loss"] < metrics["unigram_loss"], metrics

    print(f"The wheel works outside the checkout, and its export on {size / 1e6:.0f} MB of packages.")


if __name__ == "__main__":
    main()
