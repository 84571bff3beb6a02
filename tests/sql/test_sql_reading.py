import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from env_service.sql import answers
from env_service.sql.actions import read_action
from env_service.sql.answers import Gold
from env_service.sql.rewards import progress
from kernel_env.v1.env_pb2 import Reply
from kernel_env.v1.sql_pb2 import SqlAction

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def is_right(answer, rows):
    return answers.is_right(answer, Gold(rows))


# From a task to answers that are right, and answers that are wrong.
ANSWERS = {
    "railway/02": (
        [
            *("70 platforms", "**70** platforms", "70 (in total)", "There are 70 platforms.", "exactly 70"),
            *("The total number of platforms is **70**.", r"$70\,\text{platforms}$", "sum(platforms)\n70"),
            *("\uff17\uff10", "70\n\nDone", "70\n\n- summed over the stations", "```\n70\n```"),
            *(
                "71\nWait, no. ANSWER: 70",
                "71\n\nFinal answer: 70",
                "<answer>70</answer>",
                "70\n\nI summed 16 rows",
            ),
        ],
        [
            *(
                "70k",
                "70 million",
                "70M",
                "70 or more",
                "over 70",
                "70 and a half",
                "70 to 71",
                "70\u00b2",
                "70+",
            ),
            *(
                "not 70",
                "It is not 70",
                "The total is less than 70",
                "70 (or 71)",
                "70\n(or maybe 71)",
                "70 of 80",
            ),
            *("70\n\n71", "70\nActually, ANSWER: 71", "70\n<answer>71</answer>", "platform 70"),
        ],
    ),
    "cluster/14": (
        ["4\u202f864.65 USD", "US$4,864.65", r"4{,}864.65", "about \u00a34865", "4864.65 \u20ac"],
        ["4.86k"],
    ),
    "birds/04": (
        ["10.3 \u00b0C", r"$10.31^\circ C$", "10.31 degrees Celsius", r"\approx 10.3"],
        ["-10.31\u00b0C"],
    ),
    "birds/13": (
        [
            *("The species are:\n\n1. Osprey\n\n2. Bittern\n\nBoth are rare.", "Bittern\n\nOsprey"),
            *("**Bittern**, **Osprey**", "They are Bittern and Osprey.", "Bittern\u3001Osprey"),
        ],
        ["Dunlin\nBittern\nOsprey", "- Bittern\n\n- Osprey\n\n- Dunlin", "Bittern\n\nOsprey\n\nReed Bunting"],
    ),
    "roastery/10": (
        [
            "Status, Orders\npending, 3\ncancelled, 2\ndelivered, 31",
            "pending: 3 orders; cancelled: 2 orders; delivered: 31 orders",
        ],
        [
            "lost | 1\npending | 3\ncancelled | 2\ndelivered | 31",
            "lost | NULL\npending | 3\ncancelled | 2\ndelivered | 31",
            "3 cancelled, 31 delivered, 2 pending",
        ],
    ),
    "roastery/05": (
        ["1347", "1347.0", "1,347", '"1347"', "**1347**", "1347.", "[1347]", "`1347`", "1.347e3"],
        ["1348", "1347.4", "13,47", "-1347", "1347, 1348", "1347 or 1348", "1346\n1347", "nan", "1e999", ""],
    ),
    "roastery/01": (
        [
            *("<36>", "<36>.", "<value>36</value>", r"$\boxed{36}$", r"\(36\)", "$36$"),
            *("36\nThat is the count.\nThe query showed it!", "36\nExplanation: a count", "36\n---\nBye"),
        ],
        ["<35, 36>", "35\nOr it could be 36.", "36\n35", "It is 35.\n36", "<36", ">36", "35 36", "35=36"],
    ),
    "roastery/03": (["22.8125", "22.81", "23", "22.6", "$22.81"], ["23.1", "22.5", "inf", "1e999", "22-23"]),
    "roastery/02": (
        [r"**\boxed{\text{Corner Cup}}**", "Corner Cup (48 seats)"],
        ["Corner Cup (East)", "Corner", "Corner Cup 1"],
    ),
    "roastery/09": (
        ["<Lamp Post>, <Green Door>", "{'Lamp Post', 'Green Door'}", "{Green Door, Lamp Post}"],
        [],
    ),
    "railway/16": (["64.3%", "64.29"], ["0.643"]),
    "railway/05": (["0108", "'0108'"], ["108", "108.0"]),
    "birds/02": (
        ["Cetti's Warbler", "CETTI'S  WARBLER.", '"cetti\'s warbler"', "Cetti\u2019s Warbler"],
        ["Warbler", "Cetti's Warbler, Dunlin", "not Cetti's Warbler", "%", ".*"],
    ),
    "birds/03": (
        [
            '["Reed Fen", "Mill Pond, East", "North Lagoon"]',
            "['reed fen', 'Mill Pond, East', 'North Lagoon']",
            'Reed Fen, "Mill Pond, East", North Lagoon',
            "Reed Fen, Mill Pond, East, North Lagoon",
            "- Reed Fen\n- Mill Pond, East\n- North Lagoon",
            "Reed Fen; Mill Pond, East; North Lagoon",
        ],
        ["Reed Fen, North Lagoon", "Reed Fen, Mill Pond, North Lagoon, Salt Flats"],
    ),
    "cluster/07": (
        ["garnet, atlas, delta", "Garnet,Atlas,Delta", "atlas, delta and garnet.", "[atlas, delta, garnet]"],
        ["atlas, delta", "atlas, atlas, delta", "atlas, beacon, comet, delta, ember, fjord, garnet"],
    ),
    "cluster/16": (["106,109,115,139,142,148,154", "154, 148, 142, 139, 115, 109, 106.0"], ["106, 109"]),
    "cluster/10": (
        [
            '[["B", 9], ["A", 22], ["C", 26]]',
            '{"A": 22, "B": 9, "C": 26}',
            "A | 22\nB | 9\nC | 26",
            "(22, A), (9, B), (26, C)",
            "A: 22, B: 9, C: 26",
            "A:22,B:9,C:26",
            "A 22, B 9, C 26",
            "A (22), B (9), C (26)",
            "- A - 22\n- B - 9\n- C - 26",
            "A=22; B=9; C=26",
            "A\t22\nB\t9\nC\t26",
            "| rack | jobs |\n|---|---:|\n| A | 22 |\n| B | 9 |\n| C | 26 |",
            '[{"rack": "A", "n": 22}, {"rack": "B", "n": 9}, {"rack": "C", "n": 26}]',
        ],
        ["A, 9, B, 22, C, 26", "A, B, C", "A, 22, B, 9", "A 9, B 22, C 26", "A -22, B 9, C 26"],
    ),
}


@pytest.mark.parametrize("task", ANSWERS)
def test_answers_are_judged_as_models_type_them(play, task):
    right, wrong = ANSWERS[task]
    assert [a for a in right + wrong if play(f"ANSWER: {a}", task=task)[0].correct] == right


@pytest.mark.parametrize(
    ("answer", "gold", "right"),
    [
        ("1,234, 5,678", [[5678], [1234]], True),
        ("9007199254740993", [[9007199254740992]], False),
        ("0", [[0.0]], True),
        ("101", [[100.5]], True),
        ("101.6", [[100.5]], False),
        ("1999", [[2014.0]], False),
        ("2014", [[2013.9999999999995]], True),
        ("2015", [[2013.9999999999995]], False),
        ("1001, 2.51", [[1001.0, 2.5]], True),
        ("1002, 2.5", [[1001.0, 2.5]], False),
        ("1, 9", [[9, 1]], False),
        ("a, b", [["a"], ["a"], ["b"]], False),
        ('["a", null]', [["a"], [None]], True),
        ("[1.10, 2]", [["1.10"], ["2"]], True),
        ("Cafe\u0301", [["CAFÉ"]], True),
        ("", [["*"]], False),
        ("a |  | 1\nb | c |", [["a", "", 1], ["b", "c", ""]], True),
        ("35\n|\n36. |", [[36]], False),
        ("Room 5 1,200, Room 6 7", [["Room 5", 1200], ["Room 6", 7]], True),
        ("1 Elm St, Troy, NY, Troy", [["1 Elm St, Troy, NY"], ["Troy"]], True),
        ("1 Elm St, Troy, Troy", [["1 Elm St, Troy, NY"], ["Troy"]], False),
        pytest.param("9" * 400 + "+1j", [[1]], False, id="overflow"),
        pytest.param("[" * 9000 + "]" * 9000, [[1]], False, id="deep"),
        pytest.param("-" * 19_000 + "1", [[1]], False, id="signs"),
        pytest.param("[0x" + "f" * 9000 + "]", [[1]], False, id="hex"),
        pytest.param("1\nA" + " a" * 9000, [[1]], False, id="no full stop"),
        pytest.param("9" * 19_000, [[1.0]], False, id="huge"),
    ],
)
def test_edge_cases_of_judging(answer, gold, right):
    assert is_right(answer, gold) is right


def test_an_answer_puts_no_warning_in_the_log(recwarn):
    assert not is_right("35in total", [[36]])
    assert not recwarn


def test_an_answer_with_far_too_many_values_is_not_gone_through(monkeypatch):
    compared, value = [], answers.read_value
    monkeypatch.setattr(answers, "read_value", lambda *cell: compared.append(cell) or value(*cell))
    assert not is_right("a," * 9000, [["Mill Pond, East"], ["Reed Fen"]])
    assert len(compared) < 100


def test_several_answers_in_a_reply_are_one_guess(play):
    assert not play("ANSWER: 35\nANSWER: 36\nANSWER: 37")[0].correct


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ("QUERY: SELECT 1", {"query": "SELECT 1"}),
        ("QUERY SELECT 1", {"query": "SELECT 1"}),
        ("ANSWER: 42", {"answer": "42"}),
        ("answer 42", {"answer": "42"}),
        ("\ufeff\r\nquery: SELECT 1\r\nFROM t\r\n", {"query": "SELECT 1\nFROM t"}),
        ("<think>ANSWER: 1</think>ANSWER: 2", {"answer": "2"}),
        ("Sample rows would help.\n**SAMPLE:** `t`\nThen I will query.", {"sample": "t"}),
        ("Action: DESCRIBE t", {"describe": "t"}),
        ("Let me look. DESCRIBE: t", {"describe": "t"}),
        ("Final answer: 42\n\nBecause of the count.", {"answer": "42"}),
        ("QUERY:\n```sql\nSELECT 1\n\nFROM t\n```\nThat counts.", {"query": "SELECT 1\n\nFROM t"}),
        ("```\nQUERY: SELECT `a` FROM `t`\n```", {"query": "SELECT `a` FROM `t`"}),
        ("QUERY: <SELECT 1 > 0>", {"query": "SELECT 1 > 0"}),
        ("`QUERY: SELECT 1`", {"query": "SELECT 1"}),
        ("QUERY: SELECT 1\n\nFROM t\n\nThis gives one.", {"query": "SELECT 1\n\nFROM t"}),
        ("QUERY: SELECT 1\nANSWER: 1", {"query": "SELECT 1"}),
        ("QUERY: SELECT x AS\nanswer FROM t", {"query": "SELECT x AS\nanswer FROM t"}),
        ("**Final Answer:**\n\nANSWER: 42", {"answer": "42"}),
        ("### Query:\n```\nQUERY: SELECT 1\n```", {"query": "SELECT 1"}),
        ("**QUERY: SELECT * FROM t**", {"query": "SELECT * FROM t"}),
        ("1. **QUERY**: **SELECT 1**", {"query": "SELECT 1"}),
        ("QUERY: `SELECT 1`\nThis gives one.", {"query": "SELECT 1"}),
        ("QUERY: Select a\nWhere b -- Only some.", {"query": "Select a\nWhere b -- Only some."}),
        ("QUERY:\n```sql\n-- Query: one\nSELECT 1\n```", {"query": "-- Query: one\nSELECT 1"}),
        pytest.param("ANSWER:\n" * 20_000 + "ANSWER: 1", {"answer": "1"}, id="headings"),
        (
            "QUERY: Select a\n\nFrom t\n\nWhere b\n\nOrder by c",
            {"query": "Select a\n\nFrom t\n\nWhere b\n\nOrder by c"},
        ),
        ("QUERY: SELECT\n\nName as n\nFROM\n\nSinger s", {"query": "SELECT\n\nName as n\nFROM\n\nSinger s"}),
        ("QUERY: SELECT count(*)\n\nTotal from t", {"query": "SELECT count(*)\n\nTotal from t"}),
        ("QUERY: SELECT 'a\n\nThis is text.\n' FROM t", {"query": "SELECT 'a\n\nThis is text.\n' FROM t"}),
        (
            "QUERY: SELECT 1 /*\n\nThis is why.\n*/ FROM t",
            {"query": "SELECT 1 /*\n\nThis is why.\n*/ FROM t"},
        ),
        ("QUERY: SELECT 1\n\nThis gives one", {"query": "SELECT 1"}),
        ("QUERY: SELECT 1\n\nFrom that, I'll know.", {"query": "SELECT 1"}),
        ("QUERY: SELECT 1; then I answer", {"query": "SELECT 1;"}),
        ("QUERY: ```sql SELECT 1```", {"query": "SELECT 1"}),
        ("QUERY: ```SELECT 1\nFROM t```", {"query": "SELECT 1\nFROM t"}),
        ("QUERY: ```sql\nSELECT 1\n```", {"query": "SELECT 1"}),
        ("QUERY: count them\n~~~sql\nSELECT 1\n~~~", {"query": "SELECT 1"}),
        ("Answer: I must look first.\nQUERY: SELECT 1", {"query": "SELECT 1"}),
        ("QUERY: SELECT 1\n<answer>1</answer>", {"query": "SELECT 1"}),
        ("<answer>QUERY: SELECT 1</answer>", {"query": "SELECT 1"}),
        ("QUERY: SELECT a FROM t\n\nWhere b = 1.", {"query": "SELECT a FROM t\n\nWhere b = 1."}),
        ("QUERY: SELECT a *\n\nPrice total FROM t", {"query": "SELECT a *\n\nPrice total FROM t"}),
        ("**QUERY: SELECT 1**\nThis gives one.", {"query": "SELECT 1"}),
        ("QUERY: <SELECT 1>\nThis gives one.", {"query": "SELECT 1"}),
        ("I will end with <answer>value</answer>.\nQUERY: SELECT 1", {"query": "SELECT 1"}),
        ("<think>ANSWER: 42", {}),
        ("The answer is 42", {}),
        pytest.param("answer" + " " * 190_000 + "a\nb", {}, id="spaces"),
        pytest.param("ANSWER: 1" + "\n" * 200_000, {}, id="too long"),
    ],
)
def test_the_action_is_read_from_a_reply(text, action):
    assert read_action(Reply(text=text)) == SqlAction(**action)


def test_an_action_that_the_token_limit_cut_is_not_played(env):
    seen = env.step(env.reset("roastery/01"), "ANSWER: 36", truncated=True)
    assert (seen.done, seen.correct) == (False, False)
    assert env.step(seen, "QUERY: SELECT 1;\n\nThat is beca", truncated=True).sql.result == ""


cells = st.sampled_from(
    [
        st.integers(-(2**63), 2**63),
        st.floats(allow_nan=False, allow_infinity=False),
        st.text(max_size=8),
        st.none() | st.integers(0, 3),
    ]
)
tables = st.lists(cells, min_size=1, max_size=3).flatmap(
    lambda columns: st.lists(st.tuples(*columns), min_size=1, max_size=5)
)


@quick
@given(tables)
def test_the_gold_rows_are_right_in_any_order_and_one_more_is_wrong(gold):
    assert is_right(json.dumps(gold[::-1]), gold)
    assert not is_right(json.dumps([*gold, ["extra"] * len(gold[0])]), gold)


@quick
@given(tables, tables)
def test_progress_is_from_0_to_1_and_1_at_the_gold_rows(rows, gold):
    assert 0 <= progress(rows, gold) <= 1
    assert progress(gold, gold) == 1


@quick
@given(st.lists(st.sampled_from(["QUERY", "answer", *': \n`*;x[",', "```"])))
def test_any_reply_is_read_as_a_piece_of_itself(pieces):
    text = "".join(pieces)
    action = read_action(Reply(text=text))
    assert "".join((action.query or action.answer).split()) in "".join(text.split())
    assert not is_right(text, [[1]])


def test_no_answer_is_right_for_two_different_values():
    marks = [*"\n|,;:=-.#<>[](){}$'\" ", ", ", ". ", "\n|\n", "\n|--\n", "\n- ", " and ", "\nIt is so."]
    rng = random.Random(0)
    for _ in range(3000):
        answer = "{}35{}36{}".format(*("".join(rng.choices(marks, k=rng.randrange(3))) for _ in range(3)))
        assert not (is_right(answer, [[35]]) and is_right(answer, [[36]])), answer
