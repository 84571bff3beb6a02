import pytest
from structlog.testing import capture_logs
from trl import GRPOTrainer

from trainer.chat import ChatFormat
from trainer.episode_log import read_run
from trainer.models import load_chat
from trainer.rl import guards, trl_api
from trainer.rl.guards import TrainingStopped
from trainer.run_folder import read_metrics
from trainer.training import train


@pytest.mark.parametrize("error", [2e-5, float("nan")])
def test_log_probabilities_that_are_off_stop_training(configure, monkeypatch, error):
    exact = trl_api.token_logprobs
    monkeypatch.setattr(trl_api, "token_logprobs", lambda *args: exact(*args) + error)
    with pytest.raises(TrainingStopped, match=r"log-probabilities are wrong.*1e-05 is allowed"):
        train(configure())


def test_log_probabilities_are_checked_at_the_runs_temperature_and_precision(configure):
    config = configure(temperature=0.6, trl={"bf16": True}, max_turns=1)
    train(config)
    assert len(read_metrics(config.out)) == 1


@pytest.mark.parametrize("factor", [0, 0.01, -1])
def test_advantages_that_vanish_or_flip_stop_training(configure, monkeypatch, factor):
    original = GRPOTrainer._generate_and_score_completions

    def broken(self, inputs):
        batch = original(self, inputs)
        return batch | {"advantages": factor * batch["advantages"]}

    monkeypatch.setattr(GRPOTrainer, "_generate_and_score_completions", broken)
    with pytest.raises(TrainingStopped, match=r"TRL turned the rewards .* into the advantages"):
        train(configure(max_turns=1))


def test_a_tokenizer_that_loses_indentation_is_refused(tiny):
    from tokenizers.normalizers import Replace

    tokenizer = load_chat(tiny.name).tokenizer
    tokenizer.backend_tokenizer.normalizer = Replace("    ", " ")
    with pytest.raises(TrainingStopped, match="a correct one would not earn its reward"):
        guards.check_decoding(ChatFormat(tokenizer))


def test_training_says_so_when_groups_keep_having_equal_rewards(configure):
    with capture_logs() as logs:
        train(configure(says=("wrong",), steps=guards.FLAT_BATCHES, max_turns=1))
    assert sum("every group has equal rewards" in entry["event"] for entry in logs) == 1


def test_a_lasting_fault_stops_training_with_its_cause_and_a_checkpoint_to_resume_from(configure):
    train(configure(steps=2, max_turns=1))
    # With this, every reply has a kernel and an end, so every episode reaches the evaluator.
    failing = configure(says=("outage",), steps=20, max_turns=1, resume=True, retry_for_s=0.1)
    failing.trl["generation_kwargs"] |= {"min_new_tokens": 1, "forced_eos_token_id": 257}
    with pytest.raises(TrainingStopped, match=r"saved .*checkpoint-2: 8 of 8 .* the GPU fell off the bus"):
        train(failing)

    train(configure(steps=3, max_turns=1, resume=True))
    assert [entry["step"] for entry in read_metrics(failing.out)] == [1, 2, 3]
    assert [(e.step, e.error) for e in read_run(failing.out)] == [
        (n, None) for n in (1, 2, 3) for _ in range(8)
    ]
    assert [episode.step for episode in read_run(failing.out / "superseded")] == [3] * 8


def test_a_fault_that_takes_half_of_batch_after_batch_is_lasting():
    watch, half = guards.FaultWatch(), ["INTERNAL: no runner", None]
    for errors in (half, half, [None, None], half, half):
        watch.check(errors, outage=False)
    with pytest.raises(TrainingStopped, match="1 of 2 episodes failed, and the fault lasts: INTERNAL"):
        watch.check(half, outage=False)
