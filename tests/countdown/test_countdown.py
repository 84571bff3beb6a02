import ast
import itertools
from fractions import Fraction
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from env_service.countdown.arithmetic import BadExpression, evaluate
from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError
from kernel_env.local import ServiceOptions, local_services
from kernel_env.v1.countdown_pb2 import CountdownAction
from tests.support import status
from trainer.random_policy import play_random, transcript

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)


@pytest.fixture(scope="module")
def env():
    with local_services(ServiceOptions(environment="countdown")) as services, EnvClient(services.env) as env:
        yield env


def solve(terms, target):
    """An expression by brute force, or None."""
    if len(terms) == 1:
        return terms[0][1] if terms[0][0] == target else None
    for i, j in itertools.permutations(range(len(terms)), 2):
        (a, left), (b, right) = terms[i], terms[j]
        rest = [term for k, term in enumerate(terms) if k not in (i, j)]
        results = {"+": a + b, "-": a - b, "*": a * b} | ({"/": a // b} if b and a % b == 0 else {})
        for sign, value in results.items():
            if found := solve([*rest, (value, f"({left} {sign} {right})")], target):
                return found
    return None


def test_the_prompt_names_the_numbers_and_the_target(env):
    first = env.reset("25,50=75")
    assert first.text.startswith("Use the numbers [25, 50] to reach 75.")
    assert (list(first.countdown.numbers), first.countdown.target, first.max_turns) == ([25, 50], 75, 1)


@pytest.mark.parametrize(
    ("puzzle", "reply"),
    [
        ("25,50=75", "<answer>25 + 50</answer>"),
        ("25,50=75", "<think><answer>25 - 50</answer>? No.</think><answer>25 + 50</answer>"),
        ("25,50=75", "the template opened the block</think>\n<answer>50+25</answer>"),
        ("25,50=75", "\ufeffSure!\r\n<ANSWER>\r\n25 + 50 = 75\r\n</Answer>\r\n"),
        ("10,20,5=35", "<answer>10 + 20 + 5</answer>"),
        ("8,3=24", "<answer>8 * 3</answer>"),
        ("8,3=24", "I put it in <answer> tags: <answer>8 \N{MULTIPLICATION SIGN} 3</answer>"),
        ("8,3=24", r"<answer>$24 = 8 \times 3$</answer>"),
        ("8,3=24", "<answer>`8 x 3`</answer>"),
        ("8,3=24", "<answer>**8 X 3 = 24**.</answer>"),
        ("8,3=24", r"<answer>\[ \boxed{8 \* 3} \]</answer>"),
        ("8,5,3=9", "<answer>(8 \N{EN DASH} 5) \N{MIDDLE DOT} 3</answer>"),
        ("8,5,3=9", r"<answer>\(\left(8 - 5\right) \times 3\)</answer>"),
        ("8,3=24", "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE} <answer>8 * 3</answer></answer> <answer>"),
        ("1,2,3,4=21", "<answer>(1 + 2)(3 + 4) = 3 \u00d7 7 = 21 \u2713</answer>"),
        ("1,2,3=9", "<answer>9 = 3 * 3 = [1 + 2]3</answer>"),
        ("8,3=24", "<answer>**8 \u22c5 3** = **24**</answer>"),
        ("8,3=24", "<answer>$8 * 3$ = $24$</answer>"),
        ("8,3=24", "<answer>\uff18\uff0a\uff13\uff1d24\u3002</answer>"),
        ("8,3=24", "<answer>\n~~~text\n8 * 3\n~~~\n</answer> (in <answer>...</answer> tags)"),
        ("8,3=24", "<answer><|begin_of_box|>8 * 3<|end_of_box|></answer>"),
        ("3,3,8,8=24", r"<answer>$$\dfrac{8}{3 - \frac{8}{3}} = 24$$</answer>"),
        ("8,5,3=9", r"<answer>\bigl[8 - 5\bigr] \; \cdot \; 3</answer>"),
        ("3,3,8,8=24", "<answer>8 / (3 - 8 / 3)</answer>"),
    ],
)
def test_a_right_answer_earns_1(env, puzzle, reply):
    last = env.step(env.reset(puzzle), reply)
    assert (last.reward, last.correct, last.done) == (1.0, True, True)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("50 - 25", "gives 25, not 75"),
        ("75", "exactly once"),
        ("25 + 25 + 25", "exactly once"),
        ("25 + 50 + 0", "exactly once"),
        ("50 - 25 = 75", "gives 25"),
        ("75 = 75", "exactly once"),
        ("25 + 50 = 76", "gives 76"),
        ("25 * 50 = 25 + 50", "gives 1250"),
        ("25 + 50 = 75 = 70", "gives 70"),
        ("5\u00b2 + 50", "found '\u00b2'"),
        ("25 50", "found '50'"),
        (r"\frac{50}{25}", "gives 2,"),
        ("25.0 + 50", "found '.'"),
        ("", "ends where a number"),
        ("9**9**9", "found '*'"),
        ("25 / (50 - 50)", "divides by zero"),
        pytest.param("(" * 100 + "25 + 50" + ")" * 100, "nested", id="deep"),
        pytest.param("-" * 200 + "25 + 50", "nested", id="signs"),
        pytest.param("9" * 100_000, "longer than", id="huge"),
        ("__import__('os').getpid()", "found '_'"),
    ],
)
def test_a_tagged_wrong_answer_earns_a_tenth_and_is_told_why(env, expression, cause):
    last = env.step(env.reset("25,50=75"), f"<answer>{expression}</answer>")
    assert (last.reward, last.correct) == (0.1, False)
    assert cause in last.text


@pytest.mark.parametrize(
    "reply",
    [
        "25 + 50",
        "",
        "<answer>25 + 50",
        "<think><answer>25 + 50</answer>",
        "<think><answer>25 + 50</answer></think>",
        pytest.param("<answer>" * 50_000, id="many tags"),
    ],
)
def test_no_tag_earns_nothing(env, reply):
    assert env.step(env.reset("25,50=75"), reply).reward == 0


def test_only_the_last_of_several_answers_counts(env):
    hedge = "<answer>25 + 50</answer><answer>25 * 50</answer>"
    assert env.step(env.reset("25,50=75"), hedge).reward == 0.1


def test_wrong_answers_before_the_right_one_add_nothing(env):
    last = env.reset("25,50=75", max_turns=20)
    for expression in ["25"] * 12 + ["25 + 50"]:
        last = env.step(last, CountdownAction(expression=expression))
    assert last.done
    assert sum(env.get_state(last.episode_id).rewards) == 1.0


def test_a_seed_always_picks_the_same_puzzle(env):
    picks = [[env.reset(seed=seed).task_id for seed in range(10)] for _ in range(2)]
    assert picks[0] == picks[1]
    assert len(set(picks[0])) == 10


@pytest.mark.parametrize(("difficulty", "size"), [("easy", 2), ("medium", 3), ("hard", 4)])
def test_puzzles_are_solvable(env, difficulty, size):
    for task in Random(0).sample(env.list_tasks(difficulty=difficulty), 40):
        first = env.reset(task.id)
        assert len(first.countdown.numbers) == size
        solution = solve([(n, str(n)) for n in first.countdown.numbers], first.countdown.target)
        assert env.step(first, f"<answer>{solution}</answer>").reward == 1


def test_no_puzzle_is_in_both_splits(env):
    def puzzles(split):
        pairs = (task.id.split("=") for task in env.list_tasks(split=split))
        return {(*sorted(numbers.split(",")), target) for numbers, target in pairs}

    train, held_out = puzzles("train"), puzzles("eval")
    assert len(train) + len(held_out) == len(train | held_out) == 10_000


def test_an_id_that_is_no_puzzle_is_not_found(env):
    with status("NOT_FOUND"):
        env.reset("25+50")


def test_a_task_path_is_refused(tmp_path):
    options = ServiceOptions(environment="countdown", tasks=tmp_path)
    with pytest.raises(SetupError, match="makes its own puzzles"), local_services(options):
        pass


def test_the_random_policy_tags_its_answers(env):
    episodes = play_random(env.address, "countdown", 5)
    assert all(episode.rewards[0] >= 0.1 for episode in episodes)
    assert "[random] <answer>" in transcript(episodes[0])


expressions = st.recursive(
    st.integers(0, 99).map(str),
    lambda inner: (
        st.tuples(inner, st.sampled_from(["+", " - ", "*", " / "]), inner).map("".join)
        | inner.map("({})".format)
    ),
    max_leaves=8,
)


def value_of(node):
    if isinstance(node, ast.Constant):
        return Fraction(node.value)
    method = {ast.Add: "__add__", ast.Sub: "__sub__", ast.Mult: "__mul__", ast.Div: "__truediv__"}
    return getattr(value_of(node.left), method[type(node.op)])(value_of(node.right))


@quick
@given(expressions)
def test_the_parser_agrees_with_pythons_grammar(text):
    try:
        expected = value_of(ast.parse(text, mode="eval").body)
    except ZeroDivisionError:
        with pytest.raises(BadExpression, match="zero"):
            evaluate(text)
    else:
        assert evaluate(text).value == expected


@quick
@given(st.text("0123456789+-*/()[] .e²٣\n", max_size=30))
def test_any_text_has_a_value_or_a_reason(text):
    try:
        assert isinstance(evaluate(text).value, Fraction)
    except BadExpression as error:
        assert str(error)
