import json
import os
import re
import subprocess
import sys

import pytest
import transformers
from hub.stand_in import TOKEN, StandIn
from huggingface_hub import ModelCard, constants
from huggingface_hub.utils import httpx
from support import VARIANTS, scrambled, tiny_model

from hf_pretrain.pretraining.families import objective_for
from hf_pretrain.training.checkpoint import load_tokenizer, save_checkpoint


@pytest.fixture
def saved(pretrained, tmp_path):
    """A function that saves a tiny model with scrambled weights and a real tokenizer, and returns its folder."""

    def save(variant, auto_class="AutoModelForPreTraining", **changes):
        tokenizer = load_tokenizer(pretrained("bert"))
        model = scrambled(tiny_model(variant, auto_class, vocab_size=len(tokenizer), **changes))
        folder = tmp_path / VARIANTS[variant][0]
        save_checkpoint(model, objective_for(model.config).adapt_tokenizer(tokenizer, model.config), folder)
        return folder

    return save


@pytest.fixture
def run_card(monkeypatch, capsys):
    """A function that checks a folder's card, runs its example, and returns its metadata."""

    def run(folder):
        card = ModelCard.load(folder / "README.md")
        assert card.data.pipeline_tag in {*transformers.pipelines.get_supported_tasks(), "question-answering"}
        assert str(folder.parent) not in card.content
        monkeypatch.chdir(folder.parent)
        exec(card.text.split("```python")[1].split("```")[0], {})
        printed = {
            "feature-extraction": r"torch.Size\(\[1, |tensor\(\[\[1\.0",  # token vectors, or an embedder's cosines
            "text-generation": "'generated_text'",
            "question-answering": "Answer:",
        }
        assert re.search(printed.get(card.data.pipeline_tag, "'score'"), capsys.readouterr().out)
        return card.data

    return run


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The stand-in Hub, with the client pointed at it in this process and in those that it starts."""
    with StandIn() as server:
        home = tmp_path / "hf_home"
        settings = {"HF_ENDPOINT": server.url, "HF_TOKEN": TOKEN, "HF_HOME": home, "HF_HUB_CACHE": home / "hub"}
        for name, value in (settings | {"HF_HUB_OFFLINE": 0, "HF_HUB_DISABLE_XET": 1}).items():
            monkeypatch.setenv(name, str(value))
        # The client read its environment when it was imported.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        loaded = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(home / "hub")}
        loaded |= {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_XET": True, "HF_TOKEN_PATH": str(home / "token")}
        for name, value in loaded.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)  # it keeps its first endpoint
        send = httpx.Client.send

        def send_to_stand_in_only(client, request, **options):
            assert str(request.url).startswith(f"{server.url}/"), request.url
            return send(client, request, **options)

        monkeypatch.setattr(httpx.Client, "send", send_to_stand_in_only)
        yield server
        server.shutdown()


@pytest.fixture
def fresh_process(tmp_path):
    """A function that runs a script in a new interpreter, and returns the JSON that it prints last."""

    def run(script, *arguments):
        command = [sys.executable, "-c", script, *map(str, arguments)]
        environment = os.environ | {"HF_MODULES_CACHE": str(tmp_path / "modules")}
        done = subprocess.run(command, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()[-3000:]
        return json.loads(done.stdout.splitlines()[-1])

    return run
