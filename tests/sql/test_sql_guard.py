import asyncio
import json
import os
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from subprocess import PIPE, Popen

import pytest
from grpc import StatusCode

from env_service.sql import worker
from env_service.sql.questions import SHIPPED
from env_service.sql.runner import QueryRunner
from kernel_env.errors import StatusError
from kernel_env.server.worker_loop import framed
from kernel_env.v1.sql_pb2 import SqlAction

COUNTER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
ENDLESS = f"{COUNTER} SELECT count(*) FROM n"
# Minutes inside one function call, where SQLite looks at no deadline.
UNINTERRUPTIBLE = "SELECT printf('%.*c', 900000, 'a') LIKE '%' || printf('%.*c', 40000, 'a') || 'b'"
WIDE = f"{COUNTER} SELECT {', '.join(['x'] * 1900)} FROM n, (SELECT hex(zeroblob(900)) x)"


def children():
    return {int(pid) for pid in Path("/proc/thread-self/children").read_text().split()}


def with_runner(use, seconds):
    async def main():
        runner = QueryRunner(seconds)
        try:
            return await use(lambda sql, database=SHIPPED / "roastery.sql": runner.run(database, sql))
        finally:
            await runner.close()

    return asyncio.run(main())


@pytest.mark.parametrize("on_disk", [True, False])
def test_sqlite_refuses_every_change(play, spider, zoo_task, tmp_path, on_disk):
    task, table, rows = (zoo_task, "Animal", 3) if on_disk else ("roastery/01", "cafes", 14)
    file = spider / "database" / "zoo" / "zoo.sqlite"
    before = file.read_bytes()
    statements = [
        f"DELETE FROM {table}",
        "PRAGMA query_only = OFF",
        "PRAGMA writable_schema = ON",
        "PRAGMA hard_heap_limit = 1",
        "PRAGMA case_sensitive_like = ON",
        f"WITH x AS (SELECT 1) DELETE FROM {table} RETURNING id",
        f"UPDATE {table} SET name = 'x'",
        f"INSERT INTO {table} (name) VALUES ('x')",
        f"SELECT 1; DROP TABLE {table}",
        f"ALTER TABLE {table} RENAME TO x",
        "UPDATE sqlite_master SET sql = '' RETURNING 1",
        "CREATE TEMP TABLE notes (x)",
        f"CREATE TEMP VIEW {table} AS SELECT 1",
        f"ATTACH '{tmp_path}/new.db' AS other",
        f"VACUUM INTO '{tmp_path}/copy.db'",
        "BEGIN EXCLUSIVE",
        "ANALYZE",
        f"SELECT load_extension('{tmp_path}/none.so')",
        "SELECT fts3_tokenizer('simple')",
        "SELECT * FROM pragma_database_list",
    ]
    actions = [SqlAction(query=sql) for sql in (*statements, f"SELECT count(*) FROM {table} WHERE name > ''")]
    *refused, count = play(*actions, task=task, max_turns=30)
    # "No result" is what a statement gives that did run.
    ran = [seen.sql for seen in refused if not seen.sql.error or "no result" in seen.sql.error]
    assert [seen.action_history[-1] for seen in ran] == []
    assert "read-only" in refused[0].sql.error
    assert count.sql.result == f"count(*)\n{rows}"
    assert file.read_bytes() == before
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "sql",
    [
        "PRAGMA table_info(cafes)",
        "SELECT name FROM pragma_table_info('cafes')",
        "SELECT sql FROM sqlite_master",
        "SELECT value FROM json_each('[1, 2]')",
        "SELECT 'DROP TABLE cafes', x'00ff', 1e999, NULL;",
        "SELECT rank() OVER (ORDER BY seats) FROM cafes",
    ],
)
def test_reading_is_allowed(play, sql):
    (seen,) = play(SqlAction(query=sql))
    assert (seen.sql.error, bool(seen.sql.result)) == ("", True)


def test_a_full_text_table_can_be_read_and_not_written(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "docs.sqlite")) as db:
        db.executescript("CREATE VIRTUAL TABLE docs USING fts5(body); INSERT INTO docs VALUES ('a b')")

    async def use(run):
        return await run("DELETE FROM docs", file), await run("SELECT * FROM docs('b')", file)

    deleted, found = with_runner(use, seconds=60)
    assert "read-only" in deleted.error
    assert found.rows == [["a b"]]


def test_a_query_cannot_see_the_ones_before_it():
    async def use(run):
        await run("SELECT 'the gold SQL'")
        return await run("SELECT sql FROM sqlite_stmt")

    assert "gold" not in str(with_runner(use, seconds=60))


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT zeroblob(1000000000)", "too big"),
        ("SELECT randomblob(1000000000)", "too big"),
        (
            "WITH RECURSIVE s(x) AS (SELECT 'a' UNION ALL SELECT x || x FROM s) SELECT max(x) FROM s",
            "too big",
        ),
        (f"{COUNTER} SELECT printf('%900000d', i) FROM n ORDER BY -i", "128 MiB"),
        pytest.param("SELECT " + "1 + " * 5000 + "1", "longer than", id="long"),
        pytest.param("SELECT " + "1+" * 3000 + "1", "too large", id="deep"),
        ("SELECT 1\0", "null character"),
        ("SELECT ?", "bindings"),
        ("-- nothing", "no result"),
    ],
)
def test_a_bomb_or_nonsense_is_an_error_and_the_next_query_works(sql, cause):
    async def use(run):
        return await run(sql), await run("SELECT 1")

    bomb, after = with_runner(use, seconds=100)
    assert cause in bomb.error
    assert after.rows == [[1]]


@pytest.mark.parametrize(
    "sql",
    [
        f"{COUNTER} SELECT i FROM n",
        f"{COUNTER} SELECT printf('%.*c', 900000, 'x') FROM n",
        "SELECT printf('%.*c', 20000000, 'x')",
        pytest.param(WIDE, id="wide"),
    ],
)
def test_a_large_result_is_cut(play, sql):
    (seen,) = play(SqlAction(query=sql))
    assert seen.ByteSize() < 10_000


def test_a_query_that_sqlite_cannot_interrupt_is_stopped_too():
    stopped = with_runner(lambda run: run(UNINTERRUPTIBLE), seconds=0.3)
    assert stopped.error == "The query was stopped after 0.3 seconds."


def test_a_slow_query_gets_five_seconds_and_blocks_no_other_episode(env, play):
    with env.session() as stream:
        slow = stream.step(env.reset("roastery/01"), f"QUERY: {ENDLESS}")
        assert play("QUERY: SELECT count(*) FROM orders", "ANSWER: 36")[-1].correct
        assert not slow.done()
        assert slow.result().sql.error == "The query was stopped after 5 seconds."
        assert slow.result().reward == -0.005


def test_more_slow_queries_than_workers_do_not_block_a_quick_one():
    async def use(run):
        await run("SELECT 1")
        slow = [asyncio.ensure_future(run(ENDLESS)) for _ in range(20)]
        await asyncio.sleep(0)
        quick = await run("SELECT 1")
        finished = sum(task.done() for task in slow)
        for task in slow:
            task.cancel()
        await asyncio.wait(slow)
        return quick.rows, finished

    before = children()
    assert with_runner(use, seconds=60) == ([[1]], 0)
    assert children() <= before


def test_a_killed_worker_is_a_fault_to_retry_and_no_result():
    async def use(run):
        before = children()
        await run("SELECT 1")
        for pid in children() - before:
            os.kill(pid, signal.SIGKILL)
        with pytest.raises(StatusError) as caught:
            await run("SELECT 1")
        return caught.value.code

    assert with_runner(use, seconds=60) is StatusCode.UNAVAILABLE


def test_a_damaged_database_is_a_fault_and_no_result(tmp_path):
    (tmp_path / "bad.sqlite").write_text("not a database" * 100)
    with pytest.raises(StatusError, match=r"can't read bad\.sqlite"):
        with_runner(lambda run: run("SELECT 1", tmp_path / "bad.sqlite"), seconds=60)


def test_a_worker_lasts_through_a_sigterm_to_the_whole_service():
    async def use(run):
        before = children()
        await run("SELECT 1")
        for pid in children() - before:
            os.kill(pid, signal.SIGTERM)
        return await run("SELECT 2")

    assert with_runner(use, seconds=60).rows == [[2]]


def test_a_worker_whose_service_was_killed_ends_without_a_traceback():
    request = json.dumps([str(SHIPPED / "roastery.sql"), "SELECT 1", 60, 60])
    command = [sys.executable, "-c", f"from {worker.__name__} import main; main(0)"]
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        process.stdout.close()
        process.stdin.write(framed(request.encode()))
        process.stdin.close()
        assert process.stderr.read() == b""
