from functools import cache

import pytest
from support import stock_checkpoint
from toy_tasks import rows

import hf_pretrain


@pytest.fixture(scope="session")
def blank_teacher(tmp_path_factory, pretrained):
    """A stock GPT-2 with no head. Its byte pairs are not the tokens of any student."""
    return stock_checkpoint("gpt2", pretrained, tmp_path_factory.mktemp("teachers") / "gpt2")


@pytest.fixture(scope="session")
def teacher(tmp_path_factory, blank_teacher):
    """A function from a toy task to that GPT-2, fine-tuned once. Do not write in it."""

    @cache
    def checkpoint(make):
        folder = tmp_path_factory.mktemp("teachers") / f"{make.__name__}-teacher"
        recipe = "classification" if make.__name__ == "several" else make.__name__
        settings = {"training.learning_rate": 5e-3, "training.max_steps": 200, "training.eval_strategy": "no"}
        hf_pretrain.finetune(recipe, blank_teacher, folder, train=rows(make, 400, seed=7), settings=settings)
        return folder

    return checkpoint
