"""`compiled_sampling`, on a tiny Qwen3. Here its decoding is traced, but no kernels are built."""

from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import CompileConfig, Qwen3Config, Qwen3ForCausalLM

from kernel_env.env_client import EnvClient, Session
from trainer import rollouts
from trainer.episode_log import read_run
from trainer.rl.compiled_sampler import COMPILING, CompiledSampler
from trainer.rl.guards import TrainingStopped
from trainer.run_folder import read_metrics
from trainer.training import train

SHAPE = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 8}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": True}
PROMPTS = [[3, 4, 5, 6, 7], [8], [9, 10], [11, 12, 13]]


def qwen(vocabulary=16, dtype=torch.float32):
    torch.manual_seed(0)
    return Qwen3ForCausalLM(Qwen3Config(vocab_size=vocabulary, initializer_range=0.3, **SHAPE)).to(dtype)


def adapted(model):
    return get_peft_model(model, LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False))


def sampler_of(trained, **generation):
    usual = {"max_new_tokens": 6, "do_sample": True, "temperature": 0.7, "top_k": 0}
    generation = usual | {"pad_token_id": 0, "eos_token_id": [0, 1]} | generation
    sampler = CompiledSampler(qwen(dtype=trained.dtype), generation)
    sampler.follow(trained)
    return sampler


@torch.no_grad()
def gap(model, prompts, replies):
    """How far the sampler's log-probabilities are from those of a plain pass over each row."""
    gaps = []
    for prompt, reply in zip(prompts, replies, strict=True):
        logits = model(torch.tensor([prompt + reply.ids])).logits[0, len(prompt) - 1 : -1].float()
        scored = (logits / 0.7).log_softmax(-1)[range(len(reply.ids)), reply.ids]
        gaps += (scored - torch.tensor(reply.logprobs)).abs().tolist()
    return max(gaps)


def test_compiled_decoding_agrees_with_the_adapted_model_and_copies_no_keys():
    graphs = []
    tracing = CompileConfig(**COMPILING, backend=lambda graph, _, **__: graphs.append(graph) or graph)
    tracing._compile_all_devices = True
    sampler = sampler_of(trained := adapted(qwen()), compile_config=tracing)
    replies = sampler(PROMPTS)
    assert gap(trained, PROMPTS, replies) < 1e-4 < 0.1 < gap(qwen(), PROMPTS, replies)

    # New weights, fewer rows and a longer cache need no new graph.
    trained.get_base_model().model.layers[0].mlp.up_proj.lora_B["default"].weight.data *= -3
    sampler.follow(trained)
    later = [[2] * 200, *PROMPTS[:2]]
    assert gap(trained, later, sampler(later)) < 1e-4
    [graph] = graphs
    [attention] = [node for node in graph.graph.nodes if "scaled_dot_product" in str(node.target)]
    assert attention.args[1].meta["example_value"].shape[1] == SHAPE["num_key_value_heads"]


def test_merging_leaves_16_bit_weights_as_they_were():
    trained = adapted(qwen(dtype=torch.bfloat16))
    before = {name: weight.clone() for name, weight in trained.state_dict().items()}
    replies = sampler_of(trained)(PROMPTS)
    assert all(torch.equal(weight, before[name]) for name, weight in trained.state_dict().items())
    assert gap(trained, PROMPTS, replies) < 0.2


def test_a_batch_that_does_not_fit_is_halved_and_each_cache_is_only_as_long_as_it_needs():
    sampler, ended, caches = sampler_of(model := qwen()), {}, []

    def small_gpu(_, args, inputs):
        if len(inputs["input_ids"]) > 1:
            raise torch.OutOfMemoryError
        caches.append((inputs.get("cache") or inputs["past_key_values"]).layers[0].max_cache_len)

    sampler.model.register_forward_pre_hook(small_gpu, with_kwargs=True)
    replies = sampler(prompts := [[2] * 200, *PROMPTS], ended.__setitem__)
    assert gap(model, prompts, replies) < 1e-4
    assert ended == {row: reply.ids for row, reply in enumerate(replies) if reply.ids[-1] < 2} != {}
    assert (caches[0], caches[-1]) == (384, 256)


@pytest.fixture
def compiled(configure, tiny, tmp_path):
    qwen(len(tiny.tokenizer)).save_pretrained(tmp_path / "qwen")
    tiny.tokenizer.save_pretrained(tmp_path / "qwen")
    settings = {"compiled_sampling": True, "lora_rank": 2, "learning_rate": 0.05, "temperature": 3}
    return configure(model=str(tmp_path / "qwen"), **settings)


@pytest.mark.parametrize("shares_gpu", [False, True])
def test_training_samples_what_it_trains_and_judges_early_only_on_another_gpu(
    compiled, address, monkeypatch, shares_gpu
):
    with EnvClient(address) as env:
        described = env.describe_environment("kernel")
    gpu = described.evaluator.gpus.add(id="GPU-judge")
    monkeypatch.setattr(EnvClient, "describe_environment", lambda *_: described)
    monkeypatch.setattr(rollouts, "gpu_in_use", lambda: gpu.id if shares_gpu else "GPU-other")
    events, sample, step = [], CompiledSampler.__call__, Session.step
    monkeypatch.setattr(
        CompiledSampler, "__call__", lambda *args: (sample(*args), events.append("sampled"))[0]
    )
    monkeypatch.setattr(Session, "step", lambda *args, **more: events.append("sent") or step(*args, **more))
    train(replace(compiled, steps=2, max_turns=2))

    assert events[0] == ("sampled" if shares_gpu else "sent")
    assert events.count("sent") == sum(len(episode.turns) for episode in read_run(compiled.out)) == 32
    for entry in read_metrics(compiled.out):
        assert entry["sampling/logprob_gap"] < 1e-5 < entry["grad_norm"]
    # Each verdict went to the reply that earned it.
    for turn in (turn for episode in read_run(compiled.out) for turn in episode.turns if not turn.truncated):
        assert turn.code.strip() in turn.completion


def test_a_sampler_that_strays_from_the_trained_model_stops_training(compiled, monkeypatch):
    monkeypatch.setattr(CompiledSampler, "follow", lambda self, _: self.model.model.norm.weight.mul_(100))
    with pytest.raises(TrainingStopped, match="sampled and trained log-probabilities are"):
        train(replace(compiled, max_turns=1))
