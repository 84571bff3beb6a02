import json
import sqlite3
from contextlib import closing

import pytest

from env_service.sql.questions import SHIPPED, load_questions
from kernel_env.env_client import EnvClient
from kernel_env.local import ServiceOptions, local_services

SPIDER_QUESTIONS = [
    {"db_id": "zoo", "question": "How many animals?", "query": "SELECT count(*) FROM Animal", "sql": {}},
    {"db_id": "zoo", "question": "Ages and names?", "query": "SELECT age, name FROM Animal", "sql": {}},
    {"db_id": "zoo", "question": "Who is 99?", "query": "SELECT name FROM Animal WHERE age = 99", "sql": {}},
    {"db_id": "zoo", "question": "Broken?", "query": "SELECT x FROM nowhere", "sql": {}},
]


@pytest.fixture(scope="session")
def spider(tmp_path_factory):
    """A folder in Spider's layout, with awkward names and bytes."""
    root = tmp_path_factory.mktemp("spider #1?")
    (root / "database" / "zoo").mkdir(parents=True)
    with closing(sqlite3.connect(root / "database" / "zoo" / "zoo.sqlite")) as connection:
        connection.executescript("""
            CREATE TABLE Animal (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, age INT);
            INSERT INTO Animal (name, age) VALUES ('Otter', 3), ('Ibis', 7), ('Yak', NULL);
            CREATE TABLE "odd""; DROP TABLE Animal; --" (note TEXT);
            INSERT INTO "odd""; DROP TABLE Animal; --" VALUES (CAST(x'636166e9' AS TEXT));
        """)
    (root / "dev.json").write_text(json.dumps(SPIDER_QUESTIONS))
    (root / "tables.json").write_text('[{"db_id": "zoo", "table_names": []}]')
    return root


@pytest.fixture(scope="session")
def env(spider):
    options = ServiceOptions(environment="sql", tasks=[SHIPPED, spider])
    with local_services(options) as services, EnvClient(services.env) as env:
        yield env


@pytest.fixture(scope="session")
def play(env):
    """Plays replies in a new episode, and gives the observation after each."""

    def play(*replies, task="roastery/01", **options):
        seen = [env.reset(task, **options)]
        for reply in replies:
            seen.append(env.step(seen[-1], reply))
        return seen[1:]

    return play


@pytest.fixture(scope="session")
def zoo(spider):
    """From each Spider question to its task id."""
    return {question.question_text: question.id for question in load_questions([spider]).values()}


@pytest.fixture(scope="session")
def zoo_task(zoo):
    return zoo["How many animals?"]
