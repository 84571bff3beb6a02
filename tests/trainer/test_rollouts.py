"""The library, as a user's own script drives it: with TRL's unchanged GRPOTrainer."""

from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, ProcessorMixin
from trl import GRPOConfig, GRPOTrainer

from kernel_env.env_client import Session
from kernel_env.errors import SetupError
from trainer import rollouts
from trainer.episode_log import read_run
from trainer.rewards import part_reward, return_reward
from trainer.rollout_func import make_rollout_func, task_dataset
from trainer.run.episodes import episode_return


class Recorded(GRPOTrainer):
    def _generate_and_score_completions(self, inputs):
        self.batch = super()._generate_and_score_completions(inputs)
        self.episodes = [row["rollouts"].episode for row in inputs]
        return self.batch

    def rows(self, key):
        mask = self.batch["prompt_mask" if key == "prompt_ids" else "completion_mask"].bool()
        return [row[keep].tolist() for row, keep in zip(self.batch[key], mask, strict=True)]


@pytest.fixture
def build(tiny, address, tmp_path):
    def make(says=("fast", "slow", "wrong"), rewards=None, play=None, processor=None, **settings):
        play = {"max_turns": 3} | (play or {})
        arguments = {"max_steps": 1, "num_generations": 4, "per_device_train_batch_size": 8}
        arguments |= {"max_completion_length": 4, "logging_steps": 1, "save_strategy": "no"}
        arguments |= {"use_cpu": True, "bf16": False, "report_to": "none", **tiny.saying(*says), **settings}
        return Recorded(
            AutoModelForCausalLM.from_pretrained(tiny.name),
            rewards or return_reward(),
            GRPOConfig(str(tmp_path), **arguments),
            task_dataset(2, () if "environment" in play else tiny.tasks),
            processing_class=processor or tiny.tokenizer,
            rollout_func=make_rollout_func(address, **play),
        )

    return make


def spy(monkeypatch, owner, name, record):
    original = getattr(owner, name)

    def wrapped(*args, **kwargs):
        result = original(*args, **kwargs)
        record(result, *args, **kwargs)
        return result

    monkeypatch.setattr(owner, name, wrapped)


def test_a_rollout_is_one_stream_of_the_sampled_ids_and_the_feedback(build, tiny, monkeypatch):
    trainer, calls = build(says=("fast", "slow")), []
    spy(monkeypatch, trainer, "_generate_single_turn", lambda result, *_: calls.append(result[0]))
    trainer.train()

    assert [len(call) for call in calls] == [8, 8, 8]
    columns = [trainer.rows(key) for key in ("prompt_ids", "completion_ids", "tool_mask")]
    for row, (prompt, completion, mask) in enumerate(zip(*columns, strict=True)):
        sampled = [token for call in calls for token in call[row]]
        assert [token for token, own in zip(completion, mask, strict=True) if own] == sampled
        episode = trainer.episodes[row]
        whole = tiny.tokenizer.apply_chat_template(episode.messages()[:-1])["input_ids"]
        assert prompt + completion == whole[: -2 if episode.turns[-1].truncated else -1]


def test_sampled_ids_are_never_tokenised_again(build, tiny, monkeypatch):
    trainer = build(max_completion_length=8)
    spelled = [*tiny.tokenizer.convert_tokens_to_ids(list("user")), tiny.tokenizer.eos_token_id]
    assert len(tiny.tokenizer.encode("user")) == 1
    monkeypatch.setattr(trainer, "_generate_single_turn", lambda ids, *_: ([spelled] * len(ids), None, None))
    trainer.train()
    assert trainer.rows("completion_ids")[0][:5] == spelled


def test_feedback_tokens_get_exactly_zero_gradient(build, monkeypatch):
    trainer, gradients, masks = build(), [], []

    def watch(result, *_, **__):
        if result[0].requires_grad:
            result[0].register_hook(gradients.append)

    spy(monkeypatch, trainer, "_get_per_token_logps_and_entropies", watch)
    spy(monkeypatch, trainer, "_compute_loss", lambda _, model, inputs: masks.append(inputs))
    trainer.train()

    feedback = masks[0]["tool_mask"] == 0
    assert feedback.any(dim=1).all()
    assert gradients[0][feedback].abs().max() == 0
    assert (gradients[0][~feedback & masks[0]["completion_mask"].bool()] != 0).all()


def test_env_mask_is_as_long_as_the_completion_and_can_leave_out_truncated_turns(build):
    trainer = build(play={"mask_truncated_turns": True})
    output = trainer.rollout_func(["starter/relu"] * 8, trainer)
    episodes = [rollout.episode for rollout in output["rollouts"]]
    assert {turn.truncated for episode in episodes for turn in episode.turns} == {True, False}
    for ids, mask, episode in zip(output["completion_ids"], output["env_mask"], episodes, strict=True):
        whole = [turn.completion.count("```python") + 1 for turn in episode.turns if not turn.truncated]
        assert (len(mask), sum(mask)) == (len(ids), sum(whole))


def test_training_logs_its_figures_and_writes_each_episode(build, tmp_path):
    trainer = build()
    trainer.train()
    episodes, logged = list(read_run(tmp_path / "rollouts-rank0.jsonl")), trainer.state.log_history[0]

    assert episodes == trainer.episodes
    assert {(episode.step, len(episode.turns)) for episode in episodes} == {(1, 3)}
    assert logged["kernel/correct_pct"] == 100 * sum(episode.correct for episode in episodes) / 8
    assert logged["reward"] == pytest.approx(sum(episode_return(e.rewards) for e in episodes) / 8)


def test_a_correct_completion_decoded_earns_its_reward(build, tiny):
    trainer = build(says=("fast",), play={"max_turns": 1})
    trainer.train()
    for ids, episode in zip(trainer.rows("completion_ids"), trainer.episodes, strict=True):
        finished = tiny.tokenizer.decode(ids).endswith(tiny.replies["fast"] + "<|im_end|>")
        assert episode.rewards == pytest.approx([2.3 if finished else 0])
    assert any(episode.correct for episode in trainer.episodes)


def test_rewards_of_1_0_half_0_give_large_advantages(build):
    trainer = build(rewards=lambda **_: [1.0, 0.0, 0.5, 0.0] * 2)
    trainer.train()
    assert trainer.batch["advantages"][:4].tolist() == pytest.approx([1.305, -0.783, 0.261, -0.783], abs=1e-3)


def test_each_part_of_a_rubric_is_a_reward_function(build):
    parts = ("correctness", "progress", "operational")
    trainer = build(("query", "answer"), [part_reward(name) for name in parts], {"environment": "sql"})
    trainer.train()
    logged = trainer.state.log_history[0]
    for name in parts:
        total = sum(turn.reward_parts[name] for episode in trainer.episodes for turn in episode.turns)
        assert logged[f"rewards/{name}/mean"] == pytest.approx(total / 8, abs=1e-6)
    assert logged["rewards/operational/mean"] != 0
    assert logged["reward"] == pytest.approx(logged["sql/mean_reward"], abs=1e-6)


def test_a_misspelt_part_is_an_error_and_not_a_reward_of_0(build):
    with pytest.raises(SetupError, match="no part 'progres', only correctness, operational, progress"):
        build(("query",), part_reward("progres"), {"environment": "sql"}).train()


def test_a_processor_that_wraps_a_tokenizer_trains(build, tiny, monkeypatch):
    class Processor(ProcessorMixin):
        def __init__(self, tokenizer):
            super().__init__(tokenizer)

    monkeypatch.setattr("transformers.LlamaConfig.image_token_id", 0, raising=False)
    trainer = build(processor=Processor(tiny.tokenizer))
    trainer.train()
    assert trainer.state.log_history[0]["grad_norm"] > 0


def test_a_stream_ends_before_it_outgrows_the_window(build):
    trainer = build(play={"max_turns": 3, "max_context_tokens": 220})
    trainer.train()
    prompts, completions = trainer.rows("prompt_ids"), trainer.rows("completion_ids")
    assert max(len(a) + len(b) for a, b in zip(prompts, completions, strict=True)) <= 220
    assert all((len(e.turns) < 3) == e.out_of_context and e.error is None for e in trainer.episodes)
    assert trainer.state.log_history[0]["kernel/out_of_context_pct"] > 0


def test_a_passing_fault_is_retried(build):
    trainer = build(says=("hiccup",))
    trainer.train()
    assert [(episode.error, len(episode.turns)) for episode in trainer.episodes] == [(None, 3)] * 8


def test_an_episode_with_a_fault_is_left_out_of_the_baseline(build):
    trainer = build(("fast", "wrong", "outage"), play={"max_turns": 2, "retry_for_s": 0})
    trainer.train()
    failed = torch.tensor([episode.error is not None for episode in trainer.episodes])
    advantages = trainer.batch["advantages"]
    assert failed.any()
    assert advantages[~failed].abs().max() > 0.1
    assert advantages[failed].abs().max() == 0
    assert advantages.view(2, 4).sum(dim=1).abs().max() < 1e-4
    assert not any(sum(mask) for mask, lost in zip(trainer.rows("tool_mask"), failed, strict=True) if lost)


def test_the_gpu_is_released_before_steps_are_sent_and_idle_until_all_are_answered(build, monkeypatch):
    trainer, events, answers = build(play={"max_turns": 2}), [], []

    def compute(*_):
        assert all(answer.done() for answer in answers)
        events.append("compute")

    def send(answer, *_, **__):
        answers.append(answer)
        events.append("send")

    trainer.model.model.register_forward_pre_hook(compute)
    monkeypatch.setattr(rollouts, "release_gpu", lambda: events.append("release"))
    spy(monkeypatch, Session, "_play", send)
    trainer.train()
    order = [event for index, event in enumerate(events) if events[index - 1 : index] != [event]]
    assert order == ["compute", "release", "send"] * 3 + ["compute"]


def test_vllm_is_asked_for_one_reply_a_row_and_its_logprobs_line_up(build, tiny, monkeypatch):
    reply = [tiny.tokenizer.convert_tokens_to_ids(tiny.replies["fast"]), tiny.tokenizer.eos_token_id]
    asked = []

    class Engine:
        """Stands in for vLLM, which needs a GPU."""

        return_sampling_mask = False
        __init__ = sync_weights = sleep = lambda *_, **__: None

        def generate(self, prompts, images, num_generations, profiler=None):
            asked.append(num_generations)
            return prompts, [reply] * len(prompts), [[[-5.0], [-6.0]]] * len(prompts), None, None

    monkeypatch.setattr("trl.trainer.grpo_trainer.VLLMGeneration", Engine)
    trainer = build(use_vllm=True)
    trainer.train()
    logprobs, mask = trainer.rows("sampling_per_token_logps")[0], trainer.rows("tool_mask")[0]
    assert asked == [1, 1, 1]
    assert [value for value, own in zip(logprobs, mask, strict=True) if own] == [-5.0, -6.0] * 3
    with pytest.raises(SetupError, match=r"top_k, top_p and min_p need trainer\.grpo\.EpisodeTrainer"):
        build(use_vllm=True, top_k=2).train()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"mask_truncated_completions": True}, "whole episodes"),
        ({"play": {"context": "turns"}}, "several rows"),
    ],
)
def test_settings_that_would_silently_go_wrong_are_refused(build, settings, cause):
    with pytest.raises(SetupError, match=cause):
        build(**settings).train()


def test_the_script_in_the_docs_trains(tiny, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text()
    script = page.partition("```python\n")[2].partition("```")[0]
    script = script.replace("HuggingFaceTB/SmolLM2-135M-Instruct", tiny.name).replace("turns=5", "turns=1")
    monkeypatch.chdir(tmp_path)
    exec(script.replace("length=64", "length=2, max_steps=1"), {})
    assert [episode.environment for episode in read_run(tmp_path / "runs" / "own")] == ["sql"] * 8
