import pytest
import torch

from trainer.run_folder import read_metrics
from trainer.training import train

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.mark.parametrize("lora_rank", [0, 2])
@pytest.mark.parametrize("compiled", [False, True])
def test_training_on_a_gpu_passes_the_guards_and_gets_a_gradient(configure, lora_rank, compiled):
    settings = {"lora_rank": lora_rank, "compiled_sampling": compiled, "eval_steps": 1, "eval_episodes": 2}
    config = configure(trl={"use_cpu": False}, steps=2, context="turns", **settings)
    train(config)
    assert [0 < entry["grad_norm"] < float("inf") for entry in read_metrics(config.out)] == [True, True]
