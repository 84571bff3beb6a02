import json

import pytest

from env_service.sql.gold import BrokenQuestion, gold_rows
from env_service.sql.questions import load_questions
from env_service.sql.runner import QueryResult
from kernel_env.v1.sql_pb2 import SqlAction
from tests.support import status

QUESTION = {"question_text": "How many?", "database_name": "shop", "gold_sql": "SELECT count(*) FROM t"}


@pytest.fixture
def load(tmp_path):
    (tmp_path / "shop.sql").write_text("CREATE TABLE t (x);")

    def load(content):
        text = content if isinstance(content, str) else json.dumps([QUESTION | content])
        (tmp_path / "questions.json").write_text(text)
        (question,) = load_questions([tmp_path]).values()
        return question

    return load


def test_spiders_files_load_as_they_are(env, play, spider, zoo):
    assert set(zoo.values()) <= {task.id for task in env.list_tasks()}
    assert load_questions([spider / "dev.json"]) == load_questions([spider])
    assert play("ANSWER: 3", task=zoo["How many animals?"])[0].correct
    assert play("ANSWER: Ibis, 7\nYak, NULL\nOtter, 3", task=zoo["Ages and names?"])[0].correct


def test_a_table_name_stays_text_and_bad_bytes_are_shown(play, zoo_task):
    name = 'odd"; DROP TABLE Animal; --'
    described, sampled = play(SqlAction(describe=name), f"SAMPLE: {name}", task=zoo_task)
    assert described.sql.schema_info.splitlines() == ["Animal", name]
    assert described.sql.result == f"{name}: 1 rows\nnote TEXT"
    assert sampled.sql.result == "note\ncaf\N{REPLACEMENT CHARACTER}"


@pytest.mark.parametrize(("question", "cause"), [("Who is 99?", "finds nothing"), ("Broken?", "fails")])
def test_a_question_with_no_answer_is_refused_and_never_drawn(env, zoo, question, cause):
    with status("FAILED_PRECONDITION", cause):
        env.reset(zoo[question])
    split = next(task.split for task in env.list_tasks() if task.id == zoo[question])
    drawn = {env.reset(seed=seed, split=split, difficulty="easy").task_id for seed in range(100)}
    assert zoo[question] not in drawn


def test_an_id_of_zero_is_an_id(load):
    assert load({"id": 0}).id == "shop/0"


def test_a_file_saved_on_windows_loads_the_same(load):
    text = json.dumps([QUESTION | {"difficulty": "Hard"}], indent=1)
    assert load("\ufeff" + text.replace("\n", "\r\n")) == load({"difficulty": "hard"})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[", "can't read"),
        ("{}", "JSON list"),
        ("[]", "no SQL questions"),
        ("[1]", "question 1: expected an object"),
        ({"gold_sql": None}, "question 1: `gold_sql`"),
        ({"difficulty": "extra"}, "easy, medium, hard"),
        ({"database_name": "gone"}, "found no gone/gone.sqlite"),
        ({"database_name": "../shop"}, "is a path"),
        (json.dumps([QUESTION | {"id": 1}, QUESTION | {"id": 1, "question_text": "Why?"}]), "id shop/1"),
    ],
)
def test_a_bad_question_file_names_the_cause(load, content, cause):
    with pytest.raises(ValueError, match=cause):
        load(content)


@pytest.mark.parametrize(
    ("fields", "rows", "cause"),
    [
        ({"gold_answer": 4}, [[3]], "not what its gold SQL gives"),
        ({"answer_type": "integer"}, [[3.5]], "gives no integer"),
        ({}, [[None]], "finds nothing"),
        ({}, [[n] for n in range(201)], "too large"),
    ],
)
def test_a_gold_result_that_cannot_be_trusted_breaks_its_question(load, fields, rows, cause):
    with pytest.raises(BrokenQuestion, match=cause):
        gold_rows(load(fields), QueryResult(rows=rows))


@pytest.mark.parametrize(("name", "kind"), [("integer", int), ("float", float), ("string", str)])
def test_the_answer_type_decides_how_a_value_is_compared(load, name, kind):
    ((value,),) = gold_rows(load({"answer_type": name}), QueryResult(rows=[["7"]]))
    assert type(value) is kind
