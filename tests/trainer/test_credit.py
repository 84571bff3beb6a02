"""One SGD step of the real trainer, against the policy gradient written out from the logged episodes."""

from statistics import fmean, stdev

import pytest
import torch
from transformers import AutoModelForCausalLM

from trainer.chat import ChatFormat
from trainer.episode_log import read_run
from trainer.rl.credit import future_advantages, leave_one_out_advantages
from trainer.training import train

PLAIN_SGD = {"optim": "sgd", "max_grad_norm": 0.0}


def to_go(rewards, gamma):
    return [sum(gamma**k * r for k, r in enumerate(rewards[turn:])) for turn in range(len(rewards))]


def standardised(rows, among):
    return [[(value - fmean(among)) / (stdev(among) + 1e-4) for value in row] for row in rows]


def advantages_by_formula(credit, group, environment):
    default_gamma, kevins_gamma = {"kernel": (0.5, 0.4), "sql": (1, 1)}[environment]
    if credit == "future":
        returns = [to_go(rewards, kevins_gamma) for rewards in group]
        return standardised(returns, [value for row in returns for value in row])
    if credit == "leave-one-out":
        returns = [to_go(rewards, 1) for rewards in group]
        peers = [[row[turn] for row in returns if len(row) > turn] for turn in range(max(map(len, group)))]
        scales = [len(p) / (len(p) - 1) if len(p) > 1 else 0 for p in peers]
        return [[scales[t] * (value - fmean(peers[t])) for t, value in enumerate(row)] for row in returns]
    returns = [max(rewards) if credit == "best" else to_go(rewards, default_gamma)[0] for rewards in group]
    return standardised([[value] * len(row) for value, row in zip(returns, group, strict=True)], returns)


def assert_step_follows_the_formula(config, tiny):
    trained = AutoModelForCausalLM.from_pretrained(train(config))
    model, chat = AutoModelForCausalLM.from_pretrained(tiny.name), ChatFormat(tiny.tokenizer)
    episodes, objective, tokens = list(read_run(config.out)), 0, 0
    for start in range(0, len(episodes), config.group_size):
        group = [episode for episode in episodes[start : start + config.group_size] if not episode.error]
        advantages = advantages_by_formula(config.credit, [e.rewards for e in group], config.environment)
        for episode, by_turn in zip(group, advantages, strict=True):
            for index, (turn, advantage) in enumerate(zip(episode.turns, by_turn, strict=True)):
                prompt = chat.prompt_ids(episode.messages()[: 2 * index + 1])
                reply = tiny.tokenizer.encode(turn.completion + ("" if turn.truncated else "<|im_end|>"))
                logprobs = (
                    model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
                )
                objective += advantage * logprobs[range(len(reply)), reply].sum()
                tokens += len(reply)
    (objective / tokens).backward()

    pairs = list(zip(trained.parameters(), model.parameters(), strict=True))
    step = torch.cat([(after - before).flatten() for after, before in pairs])
    gradient = torch.cat([before.grad.flatten() for _, before in pairs])
    assert gradient.norm() > 1e-3
    assert (step - gradient).norm() < 1e-3 * gradient.norm()
    return episodes


@pytest.mark.parametrize("context", ["stream", "turns"])
@pytest.mark.parametrize("credit", ["discounted", "best", "future", "leave-one-out"])
def test_the_gradient_follows_the_formula(configure, tiny, credit, context):
    config = configure(credit=credit, context=context, learning_rate=1.0, batch_size=2, trl=PLAIN_SGD)
    assert_step_follows_the_formula(config, tiny)


@pytest.mark.parametrize("credit", ["discounted", "future"])
def test_the_gradient_follows_the_discount_that_the_environment_states(configure, tiny, credit):
    settings = {"environment": "sql", "task_ids": (), "credit": credit, "learning_rate": 1.0}
    assert_step_follows_the_formula(configure(("query", "answer"), PLAIN_SGD, **settings), tiny)


def test_the_gradient_leaves_out_episodes_with_a_fault(configure, tiny):
    config = configure(
        ("fast", "slow", "wrong", "outage"),
        PLAIN_SGD,
        credit="leave-one-out",
        context="turns",
        learning_rate=1.0,
        group_size=8,
        retry_for_s=0,
    )
    episodes = assert_step_follows_the_formula(config, tiny)
    assert any(episode.error and episode.turns for episode in episodes)


def test_two_processes_give_the_formulas_gradient_for_a_group_that_spans_them(configure, tiny):
    config = configure(
        ("query", "answer"),
        PLAIN_SGD,
        environment="sql",
        task_ids=(),
        max_turns=5,
        credit="leave-one-out",
        context="turns",
        learning_rate=1.0,
        tasks_per_step=1,
        batch_size=1,
        processes=2,
        max_reply_tokens=12,
        eval_steps=1,
        eval_episodes=1,
        skip_flat_after=1,
    )
    assert_step_follows_the_formula(config, tiny)
    ranks = [list(read_run(config.out / f"rollouts-rank{rank}.jsonl")) for rank in range(2)]
    assert len({episode.task_id for rank in ranks for episode in rank}) == 1
    # One rank had to keep calling generate after its own episodes were over.
    assert len({max(len(episode.turns) for episode in rank) for rank in ranks}) == 2
    # So did the one that had no episode to validate with.
    assert [episode.step for episode in read_run(config.out / "eval")] == [0, 1]
    assert (config.out / "best" / "model.safetensors").exists()


def test_leave_one_out_compares_only_the_rollouts_that_played_the_turn():
    assert leave_one_out_advantages([[2, 2, 1], [1, 0], [0], []]) == [[1.5, 2, 0], [0, -2], [-1.5], []]


@pytest.mark.parametrize("advantages", [future_advantages, leave_one_out_advantages])
def test_equal_rewards_and_a_lone_rollout_give_no_advantage(advantages):
    assert advantages([[0.1]] * 3) == [[0]] * 3
    assert advantages([[2.3], []]) == [[0], []]
