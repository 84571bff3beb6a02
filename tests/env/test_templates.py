"""An operator's own prompt, system message and feedback."""

import pytest

from evaluator_service.mock import Rule
from kernel_env.errors import SetupError
from tests.env.support import RELU, TASK, WatchedEvaluator, reply
from tests.support import status

FEEDBACK = (
    "{{ turn }}/{{ max_turns }} {% if speedup %}{{ '%.1f' % speedup }}x{% else %}{{ default }}{% endif %}"
)


@pytest.fixture
def files(tmp_path):
    """Saves templates, as Notepad would, and gives the service's options for them."""

    def save(encoding="utf-8-sig", **texts):
        for name, text in texts.items():
            (tmp_path / name).write_text(text + "\n", encoding=encoding, newline="\r\n")
        return {f"{name}_template": tmp_path / name for name in texts}

    return save


def test_templates_change_the_words_and_not_the_rewards(start, files):
    rules = [Rule("# bad", "compile", feedback="{{ 7 * 7 }}"), Rule(speedup=2)]
    options = files(prompt="Speed up:\n{{ source }}", system="Be {{ policy }}.", feedback=FEEDBACK)
    own, usual = start(WatchedEvaluator(rules), **options), start(WatchedEvaluator(rules))
    source = TASK + "# {{ max_turns }}"
    seen, plain = own.reset(task_source=source), usual.reset(task_source=source)
    assert seen.text == f"Speed up:\n{source}" and seen.system.startswith("Be ") and not plain.system
    for note, text in (("bad", "1/4 stage=compile\n{{ 7 * 7 }}"), ("good", "2/4 2.0x")):
        seen, plain = own.step(seen, reply(note)), usual.step(plain, reply(note))
        assert (seen.text, seen.system, seen.reward, seen.kernel) == (text, "", plain.reward, plain.kernel)


def test_a_template_can_add_to_the_built_in_prompt(start, files):
    usual = start(WatchedEvaluator()).reset(RELU).text
    own = start(WatchedEvaluator(), **files(prompt="{{ task_id }}: {{ default }}"))
    assert own.reset(RELU).text == f"{RELU}: {usual}"


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ({"prompt": "ok\n{% if %}"}, "prompt, line 2"),
        ({"system": "{% if false %}{{ sauce }}{% endif %}Hi"}, "uses sauce, and can use only .*source"),
        ({"feedback": "{{ seed }}"}, "uses seed"),
        ({"feedback": "{{ '%.2f' % speedup }}"}, "can't be filled: .* at the stage format"),
        ({"feedback": "{% if not correct %}Wrong{% endif %}"}, "gives no text, at the stage c"),
        ({"prompt": "{{ source.__class__.__name__ }}"}, "unsafe"),
        ({"prompt": "Hi", "encoding": "utf-16"}, "save it as UTF-8"),
    ],
)
def test_a_mistake_stops_the_start(start, files, texts, cause):
    with pytest.raises(SetupError, match=cause):
        start(WatchedEvaluator(), **files(**texts))


def test_a_template_that_nothing_would_use_is_refused(start, files):
    with pytest.raises((SetupError, ValueError), match="for the kernel environment"):
        start(environments=("countdown",), **files(system="Hi"))


def test_an_episode_goes_on_only_under_its_own_feedback_template(service, files, tmp_path):
    store = tmp_path / "episodes.sqlite"
    with service(WatchedEvaluator(), store=store, **files(feedback=FEEDBACK, system="Hi")) as env:
        first = env.reset(RELU, episode_id="mine")
    with service(WatchedEvaluator(), store=store) as env:
        assert env.reset(RELU, episode_id="mine").system == "Hi"
        with status("FAILED_PRECONDITION", "another feedback template"):
            env.step(first, reply())
    with service(WatchedEvaluator(), store=store, **files("utf-8", feedback=FEEDBACK)) as env:
        assert env.step(first, reply()).text == "1/4 1.0x"
