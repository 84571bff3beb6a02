"""An open episode outlasts a restart only with the question and the rubric that it began with."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from env_service import store_format
from kernel_env.v1.env_pb2 import Observation
from tests.env.support import RELU, WatchedEvaluator, reply
from tests.support import status

QUESTION = {"id": "1", "db_id": "shop", "question": "How many films?", "query": "SELECT count(*) FROM film"}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "episodes.sqlite"


@pytest.fixture
def shop(service, store, tmp_path):
    def open_shop(rows="(2014), (1999)", **changes):
        (tmp_path / "shop.sql").write_text(f"CREATE TABLE film (year); INSERT INTO film VALUES {rows};")
        (tmp_path / "dev.json").write_text(json.dumps([QUESTION | changes]))
        return service(environments=("sql",), tasks=(tmp_path / "dev.json",), store=store)

    return open_shop


@pytest.fixture
def old_store(store):
    with closing(sqlite3.connect(store)) as db:
        db.executescript(Path(__file__).with_name("store_format_1_built_in.sql").read_text())
    return store


def test_an_episode_is_refused_while_its_question_or_answer_differs(shop):
    with shop() as env:
        first = env.reset("shop/1")
        assert not env.get_state(first.episode_id).sql.gold_digest
    for change in ({"question": "Newest?"}, {"query": "SELECT max(year) FROM film"}, {"rows": "(2014)"}):
        with shop(**change) as env, status("FAILED_PRECONDITION", "was changed"):
            env.step(first, "ANSWER: 2")
    with shop(query="select COUNT(year) from film") as env:
        assert env.step(first, "ANSWER: 2").correct


def test_an_episode_is_refused_under_another_rubric(service, store):
    with service(WatchedEvaluator(), store=store) as env:
        first = env.reset(RELU)
        played = env.step(first, reply())
    for change in ({"rubric": "kevin"}, {"partial_credit": True}):
        with service(WatchedEvaluator(), store=store, **change) as env:
            assert env.step(first, reply()) == played
            with status("FAILED_PRECONDITION", "began under the rubric speedup, and"):
                env.step(played, reply())
    with service(WatchedEvaluator(), store=store, rubric="Speedup") as env:
        assert env.step(played, reply()).reward == 0.3


def test_an_episode_is_refused_once_its_own_rubric_was_edited(service, store, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    options = {"environments": ("countdown",), "rubric": "edited_rubric:score", "store": store}
    (tmp_path / "edited_rubric.py").write_text("def score(result): return 1")
    with service(**options) as env:
        first = env.reset("8,3=24")
    (tmp_path / "edited_rubric.py").write_text("def score(result): return 100")
    with service(**options) as env, status("FAILED_PRECONDITION", "edited_rubric:score"):
        env.step(first, "<answer>8 * 3</answer>")


def test_a_store_of_format_1_keeps_every_turn_and_its_episodes_go_on(service, old_store):
    def turns():
        with closing(sqlite3.connect(old_store)) as db:
            return db.execute("SELECT * FROM turns").fetchall()

    before = turns()
    store_format.open_database(old_store).close()
    assert turns() == before
    with service(environments=("sql", "countdown"), store=old_store) as env:
        assert env.get_state("ended").rewards == [1]
        repeated = env.step(Observation(episode_id="open"), "DESCRIBE: orders")
        assert repeated == Observation.FromString(next(row[-1] for row in before if row[:2] == ("open", 1)))
        last = env.step(env.get_state("open"), "ANSWER: 36")
        assert last.correct and len(last.sql.action_history) == 3
        assert env.step(env.get_state("puzzle"), "<answer>8 * 3</answer>").reward == 0.9


def test_an_episode_of_format_1_is_refused_under_another_question(shop, old_store, tmp_path):
    (tmp_path / "roastery.sql").write_text("CREATE TABLE film (year);")
    with shop(db_id="roastery", id="01") as env, status("FAILED_PRECONDITION", "was changed"):
        env.step(env.get_state("open"), "ANSWER: 0")


def test_each_sql_turn_takes_the_same_room_and_a_repeat_still_shows_its_history(shop, store):
    def query(number):
        return f"QUERY: SELECT 1 -- {number:0150}"

    with shop() as env:
        seen = [env.reset("shop/1", max_turns=40)]
        for number in range(40):
            seen.append(env.step(seen[-1], query(number)))
        assert env.step(seen[20], query(20)) == seen[21]
        assert len(seen[21].sql.action_history) == 21
    with closing(sqlite3.connect(store)) as db:
        sizes = [size for (size,) in db.execute("SELECT length(observation) FROM turns WHERE turn > 0")]
    assert max(sizes) < 1.2 * min(sizes)
