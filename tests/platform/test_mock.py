import pytest

from evaluator_service.mock import MockEvaluator, Rule, read_script
from kernel_env.errors import SetupError
from kernel_env.verdicts import stage_name
from tests.platform.helpers import request_for


async def test_the_first_rule_that_matches_answers_and_otherwise_the_kernel_is_timed_at_1x():
    mock = MockEvaluator([Rule("bad", stage="compile", times=1), Rule("bad", speedup=20)])
    verdicts = [await mock.evaluate(request_for(code)) for code in ("a bad one", "a bad one", "good")]
    assert [(stage_name(one.stage), one.correct, one.speedup, one.suspicious) for one in verdicts] == [
        ("compile", False, 0, False),
        ("timed", True, 20, True),
        ("timed", True, 1, False),
    ]
    assert {one.gpu_id for one in verdicts} == {"mock"}


async def test_compile_only_gives_no_speedup():
    verdict = await MockEvaluator().evaluate(request_for(compile_only=True))
    assert stage_name(verdict.stage) == "compiled"
    assert not verdict.HasField("speedup")


def test_a_script_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "script.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"contains": "a", "speedup": 2}\r\n\r\n{"stage": "Runtime"}\r\n')
    assert read_script(path) == [Rule("a", speedup=2), Rule(stage="runtime")]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("{", "Invalid JSON"),
        ("[" * 100_000, "Invalid JSON"),
        ("[]", "Input should be an object"),
        ('{"speed": 2}', "speed: unknown key; use contains, stage, speedup"),
        ('{"stage": "fast"}', "stage: 'fast' is not one of format, compile"),
        ('{"status": "OK"}', "status: 'OK' is not one of CANCELLED"),
        ('{"speedup": 0}', "speedup: Input should be greater than 0"),
        ('{"speedup": Infinity}', "speedup: Input should be a finite number"),
        ('{"delay_s": "1"}', "delay_s: Input should be a valid number"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_of_a_script_is_named_with_its_fault(tmp_path, line, words):
    path = tmp_path / "script.jsonl"
    path.write_text("{}\n" + line)
    with pytest.raises(SetupError, match=f"line 2: {words}"):
        read_script(path)
