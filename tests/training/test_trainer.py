"""What a training method may rely on, and that the trainer keeps to Trainer's public hooks."""

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from support import labelled_rows
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer

from hf_pretrain import UserError, finetune
from hf_pretrain.pretraining.kernel_trainer import KernelTrainer
from hf_pretrain.storage import damaged_file
from hf_pretrain.training import resuming
from hf_pretrain.training.arguments import build_arguments
from hf_pretrain.training.batches import ShuffledBatches, pad
from hf_pretrain.training.checkpointer import require_all_weights
from hf_pretrain.training.method import Method
from hf_pretrain.training.trainer import RunTrainer


class Distillation(Method):
    def loss(self, model, inputs, step):
        assert set(inputs) == {"input_ids", "teacher_logits"}
        logits = model(input_ids=inputs["input_ids"]).logits
        return F.cross_entropy(logits, inputs["teacher_logits"].softmax(-1))


def test_a_method_has_its_own_inputs_and_loss_and_accumulates_exactly(pretrained, tmp_path):
    examples = [{"input_ids": [10 + n, 11 + n], "teacher_logits": [-1.0, 1.0]} for n in range(8)]
    tokenizer = AutoTokenizer.from_pretrained(pretrained("word2vec"))

    def trained(size):
        torch.manual_seed(0)
        model = AutoModelForSequenceClassification.from_pretrained(pretrained("word2vec"), classifier_dropout=0.0)
        values = {"max_steps": 5, "optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "use_cpu": True}
        arguments = build_arguments(values | {"gradient_accumulation_steps": 8 // size}, tmp_path)
        batches = ShuffledBatches(examples, lambda rows: pad(rows, 0), size, seed=0)
        facts = RunTrainer(model, tokenizer, arguments, batches, Distillation(), None).run(None)
        assert facts["training_loss"][-1][1] < facts["training_loss"][0][1]
        assert facts["tokens"] == 5 * 16
        return model.state_dict()

    torch.testing.assert_close(trained(8), trained(2))


@pytest.mark.parametrize("trainer", [RunTrainer, KernelTrainer])
def test_no_private_method_of_trainer_is_overridden(trainer):
    private = [name for name in vars(trainer) if name.startswith("_") and not name.startswith("__")]
    assert not [name for name in private if hasattr(Trainer, name)]


@pytest.mark.parametrize("strategy", ["steps", "epoch", "best"])
def test_every_save_strategy_gives_sealed_checkpoints(strategy, pretrained, tmp_path):
    (rows := tmp_path / "rows.jsonl").write_text(labelled_rows(32))
    (valid := tmp_path / "valid.jsonl").write_text(labelled_rows(64))  # with enough new rows to choose an epoch
    settings = {"training.num_train_epochs": 2, "training.per_device_train_batch_size": 8}
    settings |= {"training.save_strategy": strategy, "training.save_steps": 7}
    finetune("classification", pretrained("word2vec"), tmp_path / "run", train=rows, valid=valid, settings=settings)
    checkpoints = resuming.checkpoints(tmp_path / "run")
    assert (4 in checkpoints) == (strategy != "steps")
    assert 7 in checkpoints
    assert not any(map(damaged_file, checkpoints.values()))


def test_a_checkpoint_that_lacks_a_weight_is_refused(pretrained, tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(pretrained("word2vec"))
    model.save_pretrained(tmp_path)
    require_all_weights(tmp_path, model)
    weights = {name: weight.clone() for name, weight in load_file(tmp_path / "model.safetensors").items()}
    name, _ = weights.popitem()
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=f"lacks {name}"):
        require_all_weights(tmp_path, model)
