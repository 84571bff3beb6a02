import json

import pytest

from env_service.sql.questions import SHIPPED
from kernel_env.env_client import EnvClient
from kernel_env.local import ServiceOptions, local_services
from kernel_env.v1.sql_pb2 import SqlAction
from tests.support import status
from trainer.random_policy import play_random, transcript

QUESTIONS = {
    f"{q['database_name']}/{q['id']}": q for q in json.loads((SHIPPED / "questions.json").read_bytes())
}


def scores(observations, name):
    return [part.score for seen in observations for part in seen.reward_parts if part.name == name]


def total(observations):
    return sum(seen.reward for seen in observations)


def test_a_reset_shows_the_question_and_only_the_table_names(env):
    first = env.reset("roastery/01")
    assert first.sql.question == "How many orders have been placed?"
    assert first.sql.schema_info.split() == ["cafes", "coffees", "order_lines", "orders"]
    assert (first.sql.step_count, first.sql.budget_remaining, first.max_turns) == (0, 15, 15)
    assert first.sql.question in first.text
    assert "order_lines" in first.text
    assert "ordered_on" not in str(first)


def test_describe_shows_columns_types_and_the_row_count(play):
    (seen,) = play("DESCRIBE: <cafes>")
    assert seen.sql.result == "cafes: 14 rows\nid INTEGER\nname TEXT\ncity TEXT\nseats INTEGER"
    assert seen.text == f"{seen.sql.result}\nSteps left: 14"


def test_sample_shows_five_rows(play):
    (seen,) = play(SqlAction(sample="`CAFES`;"))
    heading, *rows = seen.sql.result.splitlines()
    assert (heading, len(rows)) == ("id | name | city | seats", 5)


def test_a_query_shows_twenty_rows_and_counts_the_rest(play):
    (seen,) = play("QUERY: SELECT id FROM orders")
    assert seen.sql.result.splitlines() == ["id", *map(str, range(1, 21)), "(the first 20 of 36 rows)"]


def test_an_unknown_table_gives_an_error_that_lists_the_tables(play):
    for seen in play("DESCRIBE: shops", "SAMPLE: cafes UNION SELECT 1, 2, 3, 4"):
        assert seen.sql.error.endswith("Tables: cafes, coffees, order_lines, orders")
        assert not seen.sql.result


def test_the_observation_keeps_count_and_history(env, play):
    *_, last = play("QUERY: SELECT 1", "hello", "describe cafes")
    assert (last.sql.step_count, last.sql.budget_remaining) == (3, 12)
    assert last.sql.action_history == ["QUERY: SELECT 1", "(no action)", "DESCRIBE: cafes"]
    assert env.get_state(last.episode_id).sql.action_history == last.sql.action_history


@pytest.mark.parametrize(("answer", "reward"), [("36", 1), ("35", 0)])
def test_an_answer_ends_the_episode(env, play, answer, reward):
    (last,) = play(f"ANSWER: {answer}")
    assert (last.done, last.reward, last.correct) == (True, reward, bool(reward))
    assert [part.name for part in last.reward_parts] == ["correctness", "progress", "operational"]
    with status("FAILED_PRECONDITION"):
        env.step(last, "ANSWER: 36")


def test_the_budget_ends_the_episode(play):
    assert [seen.done for seen in play(*["QUERY: SELECT 1"] * 15)] == [False] * 14 + [True]


def test_the_operational_reward_of_each_kind_of_step(play):
    step, success, new, repeat = -0.005, 0.02, 0.01, -0.01
    expected = {
        "QUERY: SELECT city FROM cafes": step + success + new,
        "QUERY: select  CITY from cafes; -- again": step + repeat,
        "QUERY: SELECT city AS town FROM cafes": step + success,
        "QUERY: SELECT city FROM cafes WHERE 0": step + success,
        "DESCRIBE: cafes": step + success + new,
        "DESCRIBE: Cafes": step + repeat,
        "QUERY: SELECT oops": step,
        "no action": step,
    }
    assert scores(play(*expected), "operational") == pytest.approx(list(expected.values()))


def test_only_gains_in_progress_earn_and_they_add_up_to_its_weight(env, play):
    queries = ["name FROM cafes", "count(*) FROM cafes", "35", "2", "count(*) FROM orders", "36.0"]
    seen = play(*(f"QUERY: SELECT {query}" for query in queries))
    gains = scores(seen, "progress")
    assert [gain > 0 for gain in gains] == [True, True, True, False, True, False]
    assert sum(gains) == pytest.approx(0.15)
    assert env.get_state(seen[0].episode_id).sql.best_progress == pytest.approx(1)


def test_no_amount_of_exploring_beats_answering(play):
    farm = ["QUERY: SELECT count(*) FROM orders", *(f"QUERY: SELECT {n}" for n in range(99))]
    seen = play(*farm, max_turns=100)
    assert max(total(seen[:steps]) for steps in range(1, 101)) < 0.45
    assert total(seen[:15]) < total(play(*["QUERY: oops"] * 14, "ANSWER: 36"))


def test_an_oracle_that_plays_the_gold_sql_scores_100_percent_and_beats_exploring(env, play):
    assert len(QUESTIONS) >= 60
    oracle, explorer = [], []
    for task, question in QUESTIONS.items():
        (found,) = play(f"QUERY: {question['gold_sql']}", task=task)
        rows_as_shown = found.sql.result.partition("\n")[2]
        last = env.step(found, f"ANSWER: {rows_as_shown}")
        assert last.correct, task
        oracle.append(found.reward + last.reward)
        tables = found.sql.schema_info.split()
        looks = [f"{verb}: {table}" for verb in ("DESCRIBE", "SAMPLE") for table in tables]
        explorer.append(total(play(f"QUERY: {question['gold_sql']}", *looks, task=task)))
    assert oracle == pytest.approx([1.175] * len(QUESTIONS))
    assert max(explorer) < 0.45


def test_no_one_answer_fits_many_questions():
    answers = [json.dumps(question["gold_answer"]) for question in QUESTIONS.values()]
    assert max(map(answers.count, answers)) <= 2


@pytest.mark.parametrize("several", [["hard", "Medium"], "medium, hard"])
def test_several_difficulties_are_listed_and_drawn_together(env, several):
    listed = {task.id: task.difficulty for task in env.list_tasks(difficulty=several)}
    assert len(listed) == 48
    drawn = [env.reset(seed=seed, difficulty=several).task_id for seed in range(12)]
    assert {listed[task] for task in drawn} == {"medium", "hard"}
    with status("NOT_FOUND", "'hrad'; the difficulties are easy, hard, medium"):
        env.reset(difficulty=["easy", "hrad"])


@pytest.mark.parametrize("difficulty", ["easy", "medium", "hard"])
def test_questions_can_be_filtered_by_difficulty(env, difficulty):
    listed = {task.id for task in env.list_tasks(difficulty=difficulty)}
    assert listed & QUESTIONS.keys() == {
        task for task, q in QUESTIONS.items() if q["difficulty"] == difficulty
    }
    assert env.reset(seed=1, difficulty=difficulty).task_id in listed


def test_the_random_policy_is_seeded_and_its_transcripts_are_marked(env):
    first, again, other = (
        [transcript(episode) for episode in play_random(env.address, "sql", 4, seed=seed)]
        for seed in (0, 0, 9)
    )
    assert first == again != other
    assert all("[random] ANSWER: " in text for text in first)


def test_an_episode_goes_on_after_the_service_is_killed(tmp_path):
    options = ServiceOptions(environment="sql", store=tmp_path / "episodes.sqlite")
    query = "QUERY: SELECT count(*) FROM orders"
    with local_services(options) as services, EnvClient(services.env) as env:
        seen = env.step(env.reset("roastery/01"), query)
        services.process.kill()
    with local_services(options) as services, EnvClient(services.env) as env:
        repeat = env.step(seen, query)
        assert repeat.reward == pytest.approx(-0.015)
        assert repeat.sql.action_history == [query, query]
        assert env.step(repeat, "ANSWER: 36").reward == 1
