import json

import pytest

from env_service.sql.gold import BrokenQuestion, gold_rows
from env_service.sql.questions import load_questions
from env_service.sql.runner import QueryResult
from kernel_env.env_client import EnvClient
from kernel_env.local import ServiceOptions, local_services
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


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    """A service on a folder with every kind of mess in it."""
    root = tmp_path_factory.mktemp("messy")
    rows = "('A', 2014), ('D', 2005), ('B', 1999), ('Ç', 2005)"
    script = f"CREATE TABLE t (x, year REAL); INSERT INTO t VALUES {rows};"
    (root / "shop.sql").write_text(script, encoding="utf-16")
    (root / "latin.sql").write_text(script, encoding="latin-1")
    (root / "junk.sqlite").write_text("no database" * 100)
    (root / "._questions.json").write_bytes(b"\0\5\x16\7")
    (root / "test.json").write_text("[{")
    bad = [
        QUESTION | {"id": n, "database_name": name} for name in ("latin", "junk", "gone") for n in range(5)
    ]
    by_year = "SELECT x FROM t ORDER BY year"
    asked = {
        "1": ("How many?", "SELECT count(*) FROM t"),
        "year": ("When was A made?", "SELECT year FROM t WHERE x = 'A'"),
        "order": ("List them from oldest to newest.", by_year),
        "top": ("The two newest, sorted by year?", "SELECT year FROM t ORDER BY year DESC LIMIT 2; -- done"),
        "any": ("Which have been ordered?", by_year),
    }
    good = [
        {"ID": key, "DB_ID": "shop", "Question": text, "Query ": sql} for key, (text, sql) in asked.items()
    ]
    good.append(QUESTION | {"id": "told", "question_text": "Which?", "gold_sql": by_year, "ordered": True})
    (root / "dev.json").write_text(json.dumps([*good, *bad, {"id": 9}]), encoding="utf-16")
    (root / "train.json").write_text(
        json.dumps([{**good[1], "ID": 1, "Question": "And A's year?"}]), "utf-16"
    )
    options = ServiceOptions(environment=["countdown", "sql"], tasks=[root])
    with local_services(options) as services, EnvClient(services.env) as env:
        yield env


def test_bad_files_databases_and_repeated_ids_do_not_stop_the_rest(messy):
    listed = [task.id for task in messy.list_tasks("sql") if task.id.startswith("shop/1")]
    assert [messy.reset(task, environment="sql").sql.question for task in listed] == [
        "How many?",
        "And A's year?",
    ]
    assert all(messy.reset(seed=seed, environment="sql").task_id.startswith("shop/") for seed in range(20))
    for name, cause in [
        ("latin", "latin.sql: 'utf-8' codec"),
        ("junk", "junk.sqlite: file is not a database"),
    ]:
        with status("FAILED_PRECONDITION", cause):
            messy.reset(f"{name}/0", environment="sql")


@pytest.mark.parametrize(
    ("task", "right", "wrong"),
    [
        ("year", ["2014", "2014.0"], ["1999", "2014.5"]),
        ("order", ["B, Ç, D, A", "B, D, Ç, A", "{'B', 'D', 'Ç', 'A'}"], ["A, D, Ç, B", "Ç, B, D, A"]),
        ("top", ["2014, 2005"], ["2005, 2014"]),
        ("any", ["A, B, Ç, D"], ["A, B"]),
        ("told", ["B, D, Ç, A"], ["A, B, Ç, D"]),
    ],
)
def test_whole_numbers_are_exact_and_order_counts_where_it_is_asked_for(messy, task, right, wrong):
    def is_paid(answer):
        return messy.step(messy.reset(f"shop/{task}", environment="sql"), f"ANSWER: {answer}").correct

    assert list(filter(is_paid, right + wrong)) == right


@pytest.mark.parametrize(
    ("text", "ordered"),
    [
        ("Show names in descending order of age.", True),
        ("List the names alphabetically.", True),
        ("Names, ordered by age?", True),
        ("List them, the most expensive first.", True),
        ("Give the ages from the highest to the lowest.", True),
        ("Which three cafes have the most orders?", False),
        ("What sort of coffee was ordered?", False),
        ("Which cafes ordered the most coffee?", False),
        ("Which two coffees were ordered by Kiln most often?", False),
    ],
)
def test_a_question_asks_for_order_in_its_own_words(load, text, ordered):
    assert load({"question_text": text, "gold_sql": "SELECT x FROM t ORDER BY x"}).ordered is ordered
    assert not load({"question_text": text, "gold_sql": "SELECT x FROM (SELECT x FROM t ORDER BY x)"}).ordered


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
        ({"difficulty": "extra"}, "`difficulty`: .*'easy', 'medium' or 'hard'"),
        ({"database_name": "gone"}, "found no gone/gone.sqlite"),
        ({"database_name": "../shop"}, "is a path"),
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
