import re
from pathlib import Path

from env_service.kernel.rubrics import RUBRICS
from kernel_env.v1.verdict_pb2 import Verdict
from tests.env.support import WatchedEvaluator, reply

DOCS = Path(__file__).parents[2] / "docs"


def examples(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_client_examples_play(start, capsys):
    address = start(WatchedEvaluator(), tasks=()).address
    for example in examples("api.md"):
        exec(example.replace("127.0.0.1:50051", address), {"model": lambda messages: reply()})
    assert capsys.readouterr().out.splitlines() == ["1 0.3", "2 0.3", "3 0.3", "4 0.3", str([0.3] * 64)]


def test_the_rubric_example_scores():
    (example,), names = examples("rewards.md"), {}
    exec(example, names)
    scores = names["RUBRIC"].score(Verdict(correct=True, speedup=2))
    assert scores == {"correct": 0.3, "speedup": 1, "no_spills": 0.1}


def test_the_table_of_rubrics_is_true():
    rows = re.findall(
        r"^\| `([\w-]+)`[^|]*\|[^|]+((?:\| [\d.]+ ){5})\|$", (DOCS / "rewards.md").read_text(), re.M
    )
    verdicts = [
        Verdict(correct=True, speedup=speedup, triton_share=1, floor_share=min(1, speedup / 4))
        for speedup in (0.5, 1, 2, 4, 1000)
    ]
    assert {name: [float(cell) for cell in cells.split("|")[1:]] for name, cells in rows} == {
        name: [round(sum(rubric.score(verdict).values()), 9) for verdict in verdicts]
        for name, rubric in RUBRICS.items()
    }
