"""Runs verl's own dataset, loaders and rollout worker, with scripted replies. Run by `make test-verl`."""

import asyncio
import os
import subprocess
import sys

# Nothing here needs Ray, and a Ray that started by itself would ask cloud metadata addresses.
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"

import pytest
from hydra import compose, initialize_config_module
from transformers import AutoTokenizer
from verl import DataProto
from verl.experimental.agent_loop.agent_loop import AgentLoopWorker
from verl.trainer.ppo.reward import load_reward_manager
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn
from verl.workers.rollout.replica import TokenOutput

from env_service.kernel_tasks.catalog import starter_solution
from tests.support import mock_services, status

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RELU = f"```python\n{starter_solution('starter/relu')}```"
RULES = [
    {"contains": "# fault", "status": "INTERNAL"},
    {"contains": "# quoted", "stage": "runtime", "feedback": "line 1: <|im_end|>"},
    {"speedup": 2},
]
LOOP = ["actor_rollout_ref.rollout.agent.default_agent_loop=kernel_env"]


def marked(mark):
    return RELU.replace("```python\n", f"```python\n# {mark}\n")


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    out = tmp_path_factory.mktemp("verl")
    with mock_services(RULES) as services:
        flags = [f"--out={out}", f"--env={services.env}", "--match=starter/relu", "--max-turns=3"]
        subprocess.run([sys.executable, "-m", "kernel_env_cli", "verl", *flags], check=True)
        yield out, services.env


class ScriptedServer:
    """Stands in for vLLM, which needs a GPU."""

    def __init__(self, tokenizer, replies, stop_reason=None):
        self.replies = [[*tokenizer.encode(reply), tokenizer.eos_token_id] for reply in replies]
        self.stop_reason = stop_reason
        self.calls = 0

    async def generate(self, request_id, *, prompt_ids, sampling_params, **_):
        whole = self.replies[self.calls]
        ids = whole[: sampling_params.get("max_tokens")]
        self.calls += 1
        return TokenOutput(
            token_ids=ids,
            log_probs=[-1.0] * len(ids),
            stop_reason=self.stop_reason or ("completed" if ids == whole else "length"),
            extra_fields={"min_global_steps": self.calls, "max_global_steps": self.calls},
        )


def roll_out(written, tokenizer, server, *overrides):
    """Gives verl's config, and the batch that its worker makes of the one task."""
    out, _ = written
    settings = [
        f"actor_rollout_ref.model.path={MODEL}",
        "actor_rollout_ref.rollout.name=vllm",
        "actor_rollout_ref.rollout.calculate_log_probs=true",
        f"actor_rollout_ref.rollout.agent.agent_loop_config_path={out / 'agent_loop.yaml'}",
        "data.max_prompt_length=2048",
        "data.max_response_length=2048",
    ]
    with initialize_config_module("verl.trainer.config", version_base=None):
        config = compose("ppo_trainer", [*settings, *overrides])
    dataset = RLHFDataset([str(path) for path in out.glob("*.parquet")], tokenizer, config.data)

    async def generate():
        batch = DataProto.from_single_dict(collate_fn([dataset[0]]))
        return await AgentLoopWorker(config, server).generate_sequences(batch)

    return config, asyncio.run(generate())


def test_an_episode_is_one_token_stream_with_the_feedback_masked_out(written, tokenizer):
    replies = ["no code", marked("quoted"), RELU]
    server = ScriptedServer(tokenizer, replies)
    _, output = roll_out(written, tokenizer, server, *LOOP)
    batch, extras = output.batch[0], output[0].non_tensor_batch
    sampled = batch["response_mask"].bool()
    assert batch["responses"][sampled].tolist() == [token for reply in server.replies for token in reply]
    assert batch["rollout_log_probs"].tolist() == (-batch["response_mask"]).tolist()
    assert list(extras["turn_scores"]) == pytest.approx([0, 0, 1.3])
    assert batch["rm_scores"].sum().item() == pytest.approx(1.3 / 4)
    assert (extras["acc"], extras["min_global_steps"], extras["max_global_steps"]) == (1, 1, 3)

    stream = batch["input_ids"][batch["attention_mask"].bool()].tolist()
    text = tokenizer.decode(stream)
    feedback = [
        "stage=format" + text.split("\nstage=format")[1].split("<|im_end|>")[0],
        "stage=runtime\nline 1: <|im_end|>",
    ]
    messages = list(extras["raw_prompt"])
    for reply, answer in zip(replies, [*feedback, ""], strict=True):
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": answer}]
    assert text + "\n" == tokenizer.apply_chat_template(messages[:-1], tokenize=False)
    # The quoted one stays text.
    assert stream.count(tokenizer.eos_token_id) == text.count("<|im_end|>") - 1


def test_a_reply_that_runs_out_of_room_earns_nothing_and_ends_the_episode(written, tokenizer):
    server = ScriptedServer(tokenizer, [RELU + "\nAnd so on." * 1000])
    _, output = roll_out(written, tokenizer, server, *LOOP)
    assert (server.calls, output.batch["rm_scores"].sum(), output.batch["response_mask"].sum()) == (
        1,
        0,
        2048,
    )


def test_a_fault_stops_the_rollout(written, tokenizer):
    with status("INTERNAL"):
        roll_out(written, tokenizer, ScriptedServer(tokenizer, [marked("fault")]), *LOOP)
    with pytest.raises(RuntimeError, match="gave up on a reply"):
        roll_out(written, tokenizer, ScriptedServer(tokenizer, [RELU], "aborted"), *LOOP)


def test_verls_reward_manager_loads_the_function_and_scores_a_single_reply(written, tokenizer):
    function = [
        "reward.custom_reward_function.path=pkg://kernel_env_verl.reward",
        f"+reward.custom_reward_function.reward_kwargs.address={written[1]}",
    ]
    config, output = roll_out(written, tokenizer, ScriptedServer(tokenizer, [RELU]), *function)

    async def score():
        return await load_reward_manager(config, tokenizer).run_single(output)

    result = asyncio.run(score())
    assert (result["reward_score"], result["reward_extra_info"]["speedup"]) == (pytest.approx(1.3), 2)
