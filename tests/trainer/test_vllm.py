"""TRL's own code for vLLM, around a stand-in for the engine, which needs a GPU."""

import os
import random
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy
import pytest
import torch
from transformers import AutoModelForCausalLM, set_seed
from trl.generation import vllm_generation
from trl.generation.vllm_client import VLLMClient

from trainer.episode_log import read_run
from trainer.rl import vllm_sampling
from trainer.run_folder import read_metrics
from trainer.training import arguments, train


@pytest.fixture
def engines(monkeypatch):
    """The settings of each engine that was started."""
    started = []

    class LLM:
        """Like vLLM 0.35, it loads whole weights, resets the process's seeds, and then draws from NumPy."""

        def __init__(self, model, seed, **settings):
            started.append(settings)
            self.model = AutoModelForCausalLM.from_pretrained(model)
            self.llm_engine = mock.Mock()
            self.llm_engine.model_executor.driver_worker.model_runner.reload_weights = self.reload_weights
            self.reset_prefix_cache = mock.Mock()
            set_seed(seed)

        def reload_weights(self, weights_iterator, **_):
            self.model.load_state_dict(dict(weights_iterator))

        def generate(self, prompts, sampling_params, **_):
            return [self.reply(row["prompt_token_ids"], sampling_params) for row in prompts]

        @torch.no_grad()
        def reply(self, prompt, params):
            ids, logprobs, mask = [], [], []
            for _ in range(params.max_tokens):
                top = self.model(torch.tensor([prompt + ids])).logits[0, -1].topk(params.top_k)
                scores = top.values.log_softmax(-1).numpy()
                place = (scores + numpy.random.gumbel(size=params.top_k)).argmax()
                ids.append(int(top.indices[place]))
                logprobs.append({ids[-1]: SimpleNamespace(rank=1, logprob=float(scores[place]))})
                mask.append(top.indices.tolist())
            reply = SimpleNamespace(
                token_ids=ids, logprobs=logprobs, sampling_mask=SimpleNamespace(token_ids=mask)
            )
            return SimpleNamespace(prompt_token_ids=prompt, outputs=[reply])

    def is_available(min_version="0"):
        return min_version <= "0.35.0"

    monkeypatch.setattr(arguments, "find_spec", lambda name: True)
    monkeypatch.setattr("trl.trainer.grpo_trainer.is_vllm_available", is_available)
    monkeypatch.setattr(vllm_generation, "is_vllm_available", is_available)
    monkeypatch.setattr(vllm_generation, "ensure_master_addr_port", lambda: None)
    monkeypatch.setattr(vllm_generation, "LLM", LLM, raising=False)
    monkeypatch.setattr(vllm_generation, "SamplingParams", SimpleNamespace, raising=False)
    return started


def test_a_colocated_engine_gets_the_window_whole_weights_the_seed_and_exact_ratios(
    configure, engines, tmp_path
):
    small = {"tasks_per_step": 1, "group_size": 2, "batch_size": 1, "lora_rank": 2, "max_reply_tokens": 2}
    adapter = train(configure(max_turns=1, out=tmp_path / "adapter", **small))
    config = configure(
        None,
        {"top_k": 3},
        model=str(adapter),
        generation="vllm",
        max_turns=2,
        max_context_tokens=999,
        **small,
    )
    replies = []
    for number, seed in enumerate([1, 1, 2]):
        # TRL sets the variables of a distributed run.
        with mock.patch.dict(os.environ):
            train(run := replace(config, seed=seed, task_ids=config.task_ids[:1], out=tmp_path / str(number)))
        replies.append([turn.completion for episode in read_run(run.out) for turn in episode.turns])
        assert read_metrics(run.out)[0]["sampling/sampling_logp_difference/max"] < 1e-4
    assert replies[0] == replies[1] != replies[2]
    assert engines[0]["max_model_len"] == 999
    assert arguments.grpo_arguments(replace(config, max_context_tokens=10**6)).vllm_max_model_length == 8192


def test_a_server_gets_a_seed_for_each_prompt_that_follows_from_the_runs():
    def post(url, json):
        [prompt] = json["prompt"]
        return {"choices": [{"prompt_token_ids": prompt, "token_ids": [json["seed"]], "logprobs": None}]}

    def replies(seed):
        client = VLLMClient.__new__(VLLMClient)
        client.model, client.base_url, client._post = "model", "", post
        trainer = mock.Mock(args=SimpleNamespace(seed=seed, vllm_mode="server"))
        trainer.accelerator.process_index, trainer.vllm_generation.vllm_client = 0, client
        random.seed()
        vllm_sampling.follow_seed(trainer)
        answer = client.generate(prompts=[[5], [5], [6]], features=None, generation_kwargs={})
        assert answer["prompt_ids"] == [[5], [5], [6]]
        return {seed for [seed] in answer["completion_ids"]}

    assert replies(1) == replies(1)
    assert len(replies(1) | replies(2)) == 6
