from functools import cache

import pytest
from toy_tasks import rows

import hf_pretrain

QUICK = {"training.max_steps": 80, "training.learning_rate": 1e-2, "training.eval_strategy": "no"}


@pytest.fixture(scope="session")
def tuned(tmp_path_factory, pretrained):
    """A function from a toy task to word2vec, fine-tuned on it once. Do not write in it."""

    @cache
    def checkpoint(make):
        folder = tmp_path_factory.mktemp("tuned") / make.__name__
        recipe = "classification" if make.__name__ == "several" else make.__name__
        hf_pretrain.finetune(recipe, pretrained("word2vec"), folder, train=rows(make, 300, seed=0), settings=QUICK)
        return folder

    return checkpoint
