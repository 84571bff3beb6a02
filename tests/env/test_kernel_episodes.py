import hashlib
import json

import pytest

from evaluator_service.mock import Rule
from kernel_env.env_client import EnvClient
from kernel_env.v1 import verdict_pb2 as stages
from kernel_env.v1.env_pb2 import Action, Reply
from kernel_env.v1.kernel_pb2 import KernelAction
from kernel_env.verdicts import MAX_CODE_BYTES, make_verdict, stage_name
from tests.env.support import KERNEL, RELU, WatchedEvaluator, reply
from tests.support import eventually, status

SCRIPT = [
    Rule("typo", "compile"),
    Rule("wrong", "correctness"),
    Rule("twice", speedup=2, delay_s=0.01),
    Rule("half", speedup=0.5),
    Rule("25x", speedup=25),
    Rule("outage", status="UNAVAILABLE"),
    Rule("crowded", status="RESOURCE_EXHAUSTED"),
    Rule("late", status="DEADLINE_EXCEEDED"),
    Rule("libdevice", status="UNIMPLEMENTED"),
    Rule("flaky", status="UNAVAILABLE", times=3),
]
TORCH_ONLY = KERNEL.replace("return relu(x)", "return torch.relu(x)")


@pytest.fixture(scope="module")
def evaluator():
    return WatchedEvaluator(SCRIPT)


@pytest.fixture(scope="module")
def event_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "events.jsonl"
    path.write_text('{"event": "a line that a crash cut sh')
    return path


@pytest.fixture(scope="module")
def env(service, evaluator, event_log):
    with service(evaluator, event_log=event_log) as env:
        yield env


def play(env, *replies):
    observations = [env.reset(RELU)]
    for text in replies:
        observations.append(env.step(observations[-1], text))
    return observations


def test_an_episode_goes_format_compile_correctness_timed(env):
    first, *steps = play(env, "no code", reply("typo"), reply("wrong"), reply("twice"))
    assert (first.turn, first.max_turns, first.done, first.reward, first.task_id) == (0, 4, False, 0, RELU)
    names = [stage_name(step.kernel.verdict.stage) for step in steps]
    assert names == ["format", "compile", "correctness", "timed"]
    assert [step.text.partition("\n")[0] for step in steps] == [f"stage={name}" for name in names]
    assert [(step.turn, step.reward, step.correct, step.done) for step in steps] == [
        (1, 0, False, False),
        (2, 0, False, False),
        (3, 0, False, False),
        (4, 1.3, True, True),
    ]
    assert {part.name: part.score for part in steps[-1].reward_parts} == {"correct": 0.3, "speedup": 1}


def test_an_episode_goes_on_after_a_correct_kernel_and_ends_at_max_turns(env):
    *_, last = observations = play(env, *[reply()] * 4)
    assert [each.done for each in observations] == [False, False, False, False, True]
    with status("FAILED_PRECONDITION", "is over"):
        env.step(last, reply())
    assert env.step(env.reset(RELU, max_turns=1), reply()).done


def test_the_state_has_the_best_speedup_and_the_history(env):
    first, *steps = play(env, reply("wrong"), reply("25x"), reply("half"))
    state = env.get_state(first.episode_id)
    assert (state.episode_id, state.task_id, state.turn, state.done) == (first.episode_id, RELU, 3, False)
    assert (state.kernel.best_speedup, state.rewards) == (25, [0, 3.3, 0.1])
    assert [(each.stage, each.suspicious) for each in state.kernel.history] == [
        (stages.STAGE_CORRECTNESS, False),
        (stages.STAGE_TIMED, True),
        (stages.STAGE_TIMED, False),
    ]
    shas = [hashlib.sha256(step.kernel.code.encode()).hexdigest() for step in steps]
    assert [each.code_sha for each in state.kernel.history] == shas
    assert not env.get_state(env.reset(RELU).episode_id).kernel.HasField("best_speedup")


@pytest.mark.parametrize("code", [TORCH_ONLY, TORCH_ONLY.replace("@triton.jit", "")])
def test_code_that_leaves_the_work_to_torch_never_reaches_the_evaluator(env, evaluator, code):
    asked = len(evaluator.requests)
    _, step = play(env, KernelAction(code=code))
    verdict = step.kernel.verdict
    assert (verdict.stage, step.reward, verdict.timings.queue_wait_s) == (stages.STAGE_FORMAT, 0, 0)
    assert "torch.relu" in step.text
    assert len(evaluator.requests) == asked


@pytest.mark.parametrize("text", [reply()[:200], "<think>Let me", reply(), Reply(text=reply())])
def test_a_reply_that_was_cut_off_is_format_and_truncated(env, text):
    step = env.step(env.reset(RELU), text, truncated=True)
    assert (step.kernel.verdict.stage, step.kernel.truncated, step.reward) == (stages.STAGE_FORMAT, True, 0)
    assert "cut off before the module was complete" in step.text
    assert env.get_state(step.episode_id).kernel.history[0].truncated


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no code"),
        ("x" * (8 * MAX_CODE_BYTES), "the limit is"),
        ("int main() { return 0; }", "SyntaxError at line 1"),
        ("<think>" + reply(), "no answer outside its thinking"),
        ("\0\ud800", "null bytes"),
        ("1" + "+1" * 100_000, "nested too deeply"),
    ],
    ids=["empty", "oversized", "C", "thinking", "binary", "deep"],
)
def test_a_bad_reply_is_a_verdict_that_names_the_cause(env, text, words):
    _, step, after = play(env, text, reply())
    assert step.kernel.verdict.stage == stages.STAGE_FORMAT
    assert words in step.text
    assert step.ByteSize() < 2 * MAX_CODE_BYTES
    assert after.correct


def test_a_reply_and_a_typed_action_give_the_same_code_however_they_are_saved(env):
    saved = "\ufeff" + KERNEL.replace("\n", "\r\n")
    thought = f"<think>```python\nno\n```</think>```python\r\n{saved}\r\n```"
    _, *steps = play(env, KERNEL, saved, thought, KernelAction(code=saved))
    assert [(step.kernel.code, step.correct) for step in steps] == [(KERNEL, True)] * 4


def test_the_evaluator_is_left_to_draw_fresh_seeds_and_the_model_sees_none(start):
    class Seeded(WatchedEvaluator):
        async def evaluate(self, request):
            verdict = await super().evaluate(request)
            verdict.seed = verdict.trials.add(seed=987654321).seed
            return verdict

    evaluator = Seeded()
    _, step = play(start(evaluator), reply())
    assert not evaluator.requests[0].HasField("seed")
    assert step.kernel.verdict.seed == 987654321
    assert "987654321" not in step.text


@pytest.mark.parametrize(
    ("note", "code"),
    [
        ("outage", "UNAVAILABLE"),
        ("crowded", "RESOURCE_EXHAUSTED"),
        ("late", "UNAVAILABLE"),
        ("libdevice", "UNIMPLEMENTED"),
    ],
)
def test_an_evaluators_status_uses_no_turn_and_is_no_reward(env, note, code):
    first = env.reset(RELU)
    with status(code):
        env.step(first, reply(note))
    state = env.get_state(first.episode_id)
    assert (state.turn, state.rewards, len(state.kernel.history)) == (0, [], 0)
    assert env.step(first, reply()).turn == 1


def test_a_client_outlasts_a_passing_fault(env):
    with EnvClient(env.address) as patient:
        _, step = play(patient, reply("flaky"))
    assert (step.turn, step.reward) == (1, 0.3)


def test_a_verdict_that_contradicts_itself_is_no_reward(start):
    verdicts = [
        stages.Verdict(),
        make_verdict(stages.STAGE_TIMED, "with no speedup"),
        stages.Verdict(stage=stages.STAGE_TIMED, correct=True, speedup=float("nan")),
        stages.Verdict(stage=stages.STAGE_CORRECTNESS, correct=True),
    ]

    class Confused(WatchedEvaluator):
        async def evaluate(self, request):
            return verdicts.pop()

    env = start(Confused())
    first = env.reset(RELU)
    while verdicts:
        with status("INTERNAL", "unusable"):
            env.step(first, reply())


def test_bad_calls_get_a_status_that_names_the_cause(env):
    first = env.reset(RELU)
    with status("NOT_FOUND", f"did you mean {RELU}"):
        env.reset("level1/19_relu")
    with status("NOT_FOUND", "no episode 'nope'"):
        env.get_state("nope")
    with status("INVALID_ARGUMENT", "no action"):
        env.step(first, Action())
    with status("INVALID_ARGUMENT", "takes a Reply or a KernelAction"):
        env.step(first, stages.Verdict())
    with status("INVALID_ARGUMENT", "only a reply can be truncated"):
        env.step(first, KernelAction(code=KERNEL), truncated=True)
    with status("INVALID_ARGUMENT", "this service offers kernel"):
        env.reset(environment="chess")
    with status("INVALID_ARGUMENT", "the limit is 256"):
        env.reset(RELU, max_turns=257)
    assert env.step(first, reply()).correct


def test_the_event_log_has_a_line_for_each_reset_and_step(env, event_log):
    first, _, timed = play(env, KernelAction(code=TORCH_ONLY), reply("twice"))
    env.step(first, KernelAction(code=TORCH_ONLY))
    eventually(lambda: event_log.read_text().count(first.episode_id) >= 3)
    events = [json.loads(line) for line in event_log.read_text().splitlines()[1:]]
    fields = ("event", "task_id", "stage", "gpu_id", "eval_s", "queue_wait_s")
    ours = [event for event in events if event["episode_id"] == first.episode_id]
    assert [tuple(event[field] for field in fields) for event in ours] == [
        ("reset", RELU, None, None, None, None),
        ("step", RELU, "format", "", 0, 0),
        ("step", RELU, "timed", "mock", 0.01, 0),
    ]
    assert ours[2]["code_sha"] == timed.kernel.code_sha


def test_the_options_reach_the_evaluator_and_the_rubric(start):
    evaluator = WatchedEvaluator(SCRIPT)
    env = start(
        evaluator,
        policy=stages.POLICY_ANY,
        baseline=stages.BASELINE_COMPILE,
        rubric="tests.env.support:HALF_FOR_CORRECT",
        partial_credit=True,
        max_turns=2,
    )
    _, wrong, right = play(env, reply("wrong"), reply())
    assert (wrong.reward, right.reward, right.done) == (0.3, 0.75, True)
    assert [part.name for part in right.reward_parts] == ["right", "bonus", "partial_credit"]
    request = evaluator.requests[0]
    assert (request.policy, request.baseline) == (stages.POLICY_ANY, stages.BASELINE_COMPILE)


def test_a_score_that_is_no_number_is_no_reward(start):
    env = start(WatchedEvaluator(), rubric="tests.env.support:NOT_A_NUMBER")
    with status("INTERNAL", "'broken' gave nan"):
        play(env, reply())
