import asyncio
import os
import signal
import sqlite3
from concurrent.futures import wait
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from env_service import store, store_format
from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError
from kernel_env.local import ServiceOptions, local_services
from kernel_env.v1.env_pb2 import Observation
from kernel_env.v1.verdict_pb2 import POLICY_ANY, POLICY_LIBRARY
from tests.env.support import COUNTER, RELU, WatchedEvaluator, reply, write_tasks
from tests.support import eventually, status


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "episodes.sqlite"


@pytest.fixture
def spawn(path, relu_tasks, tmp_path):
    """Starts `kernel-env serve` on the store; each time after the first, on the same port."""
    script = tmp_path / "script.jsonl"
    script.write_text('{"contains": "slow", "delay_s": 1}')
    options = ServiceOptions(
        environment=["kernel"], evaluator=["mock"], mock_script=script, tasks=relu_tasks, store=path
    )
    port = []

    def start():
        services = stack.enter_context(local_services(options, "--drain-s=200", *port))
        port[:] = [f"--port={services.env.rpartition(':')[2]}"]
        return services

    with ExitStack() as stack:
        yield start


def test_after_kill_9_every_acknowledged_step_is_there_and_the_clients_go_on(spawn):
    services = spawn()
    with EnvClient(services.env) as env, env.session() as session:
        latest = [each.result() for each in [session.reset(RELU, max_turns=4) for _ in range(200)]]
        for turn in range(1, 4):
            steps = [session.step(last, reply(f"{turn} {last.episode_id}")) for last in latest]
            wait(steps[: 20 * turn])
            services.process.kill()
            services.process.wait()
            acknowledged = [step.result() for step in steps if step.done()]
            services = spawn()
            # The session never sends these again, so only the store can know them.
            assert {env.get_state(each.episode_id).turn for each in acknowledged} == {turn}
            latest = [step.result() for step in steps]
        for last in latest:
            assert env.get_state(last.episode_id).rewards == [0.3] * 3
        assert env.step(latest[0], reply()).done


def test_sigterm_answers_the_steps_under_way_and_does_not_wait_for_an_open_stream(spawn, path):
    services = spawn()
    with EnvClient(services.env, retry_for_s=0) as env, env.session() as session:
        step = session.step(env.reset(RELU), reply("slow"))
        # The stream is read in order, so the step has begun when this is answered.
        session.reset(RELU).result()
        os.kill(services.process.pid, signal.SIGTERM)
        assert step.result().reward == 0.3
        assert services.process.wait(100) == 0
    assert list(path.parent.iterdir()) == [path]
    with EnvClient(spawn().env) as env:
        assert env.get_state(step.result().episode_id).turn == 1


def test_a_second_service_on_one_store_is_refused(spawn, start, path):
    with EnvClient(spawn().env) as env:
        with pytest.raises(SetupError, match="another service or program is using"):
            start(environments=(COUNTER,), store=path)
        assert env.step(env.reset(RELU), reply()).correct


def test_an_episode_goes_on_after_a_restart_and_repeats_are_still_known(service, path):
    with service(environments=(COUNTER,), store=path) as env:
        first = env.reset(episode_id="kept")
        step = env.step(first, "5")
    with service(environments=(COUNTER,), store=path) as env:
        assert (env.reset(episode_id="kept"), env.step(first, "5")) == (first, step)
        assert env.step(env.get_state("kept"), "6").text == "total 11"
    with service(WatchedEvaluator(), store=path) as env, status("FAILED_PRECONDITION", "'counter'"):
        env.step(step, "7")


def test_after_a_restart_an_episode_keeps_its_policy_and_refuses_a_changed_task(service, path, tmp_path):
    tasks = write_tasks(tmp_path / "tasks", [RELU, "level1/2_Other"])
    with service(WatchedEvaluator(), store=path, tasks=tasks, policy=POLICY_LIBRARY) as env:
        kept, changed = env.reset(RELU), env.reset("level1/2_Other")
    with (tasks[0] / "level1/2_Other.py").open("a") as file:
        file.write("size = 1\n")
    evaluator = WatchedEvaluator()
    with service(evaluator, store=path, tasks=tasks, policy=POLICY_ANY) as env:
        env.step(kept, reply())
        with status("FAILED_PRECONDITION", "changed or removed"):
            env.step(changed, reply())
    assert [request.policy for request in evaluator.requests] == [POLICY_LIBRARY]


def test_idle_episodes_leave_memory_and_come_back_past_the_limit(start):
    def in_memory():
        return REGISTRY.get_sample_value("kernel_env_open_episodes")

    env = start(environments=(COUNTER,), idle_s=0.05, max_open_episodes=1)
    idle = []
    for _ in range(3):
        idle.append(env.step(env.reset(), "5"))
        eventually(lambda: in_memory() == 0)
    for last in idle:
        assert env.step(last, "6").text == "total 11"
        assert in_memory() <= 1


def test_old_episodes_are_deleted_only_when_asked(service, path):
    with service(environments=(COUNTER,), store=path) as env:
        old, new = env.reset(), env.reset()
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE episodes SET updated_at = updated_at - 3 * 86400 WHERE id = ?", [old.episode_id])
    with service(environments=(COUNTER,), store=path) as env:
        assert env.get_state(old.episode_id).turn == 0
    with service(environments=(COUNTER,), store=path, keep_days=2) as env, status("NOT_FOUND"):
        env.step(old, "1")
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT episode_id FROM turns").fetchall() == [(new.episode_id,)]


def test_a_full_disk_is_a_clear_error_that_uses_no_turn_and_passes(start, path, portal, monkeypatch):
    db = store_format.open_database(path)
    monkeypatch.setattr(store, "open_database", lambda _: db)
    env = start(WatchedEvaluator(), store=path)
    first, long_reply = env.reset(RELU), reply("x" * 50_000)
    # SQLite treats this limit as it does a full disk.
    portal.call(db.executescript, "PRAGMA max_page_count = 1")
    with status("RESOURCE_EXHAUSTED", "disk that holds the episode store .*episodes.sqlite is full"):
        env.step(first, long_reply)
    assert env.get_state(first.episode_id).turn == 0
    portal.call(db.executescript, "PRAGMA max_page_count = 1000000")
    assert env.step(first, long_reply).turn == 1


def test_an_event_log_that_cannot_be_written_fails_no_step(start):
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    env = start(environments=(COUNTER,), event_log=Path("/dev/full"))
    assert env.step(env.reset(), "1").reward == 1


def make_newer_store(path):
    with closing(store_format.open_database(path)) as db:
        db.execute(f"PRAGMA user_version = {store_format.FORMAT_VERSION + 1}")


def make_other_database(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE customers (name)")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (make_newer_store, "needs a newer kernel-env"),
        (make_other_database, "not an episode store"),
        (lambda path: path.write_text("my notes\n" * 100), "not a database"),
    ],
)
def test_a_file_that_is_not_a_usable_store_is_refused_and_left_alone(start, tmp_path, make, words):
    make(path := tmp_path / "file")
    before = path.read_bytes()
    with pytest.raises(SetupError, match=words):
        start(environments=(COUNTER,), store=path)
    assert path.read_bytes() == before


def test_a_store_of_format_1_opens(start, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "episodes.sqlite")) as db:
        db.executescript(Path(__file__).with_name("store_format_1.sql").read_text())
    env = start(environments=(COUNTER,), store=path)
    assert env.step(Observation(episode_id="old"), "5").text == "total 5"
    assert env.step(env.get_state("old"), "6").text == "total 11"


@pytest.mark.parametrize("teardown", [False, True])
def test_a_cancelled_save_is_seen_through_unless_the_loop_is_torn_down(teardown):
    async def run():
        kept = store.Store(None)
        episode = store.Episode("id", "counter", "task", 1, 0, False, b"", 0.0)
        saving = asyncio.create_task(kept.save(episode, store.PlayedTurn("id", 0, b"", 0.0, b"")))
        await asyncio.sleep(0)
        for task in asyncio.all_tasks() - {asyncio.current_task()} if teardown else [saving]:
            task.cancel()
        with status("UNAVAILABLE", "stopping") if teardown else nullcontext():
            await saving
        assert await kept.episode("id") == (None if teardown else episode)
        await kept.close()

    asyncio.run(run())
