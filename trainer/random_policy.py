"""A seeded random policy, for transcripts of what no training looks like. It knows only what it is shown."""

from collections.abc import Callable
from random import Random

from kernel_env.env_calls import new_episode_id
from kernel_env.env_client import EnvClient
from kernel_env.v1.countdown_pb2 import CountdownObservation
from kernel_env.v1.env_pb2 import Observation
from kernel_env.v1.sql_pb2 import SqlObservation
from trainer.run.episodes import Episode, LoggedTurn
from trainer.run.service import ServedEnvironment

RANDOM = "random"


def random_reply(observation: Observation, rng: Random) -> str:
    """A well-formed reply where the observation's type says how; else some of the words just read."""
    field = observation.WhichOneof("detail")
    detail = getattr(observation, field) if field else None
    if reply := _REPLIES.get(type(detail)):
        return reply(detail, rng)
    return " ".join(rng.choices(observation.text.split() or [""], k=8))


def play_random(address: str, environment: str, episodes: int = 3, *, seed: int = 0) -> list[Episode]:
    """Plays the training tasks that `seed`, `seed + 1`, ... pick. Each episode's id starts with "random"."""
    played = []
    with EnvClient(address) as env:
        served = ServedEnvironment.ask(env, environment)
        for index in range(episodes):
            rng = Random(seed + index)
            episode_id = f"{RANDOM}-{new_episode_id()}"
            observation = env.reset(seed=seed + index, environment=environment, episode_id=episode_id)
            episode = served.label(Episode.from_reset(observation, environment, index=index))
            while not observation.done:
                reply = random_reply(observation, rng)
                observation = env.step(observation, reply)
                episode = episode.with_turn(LoggedTurn.from_observation(observation, reply))
            played.append(episode)
    return played


def transcript(episode: Episode, player: str = "model") -> str:
    """An episode for people to read. One that `play_random` played is marked "random"."""
    if episode.episode_id.startswith(f"{RANDOM}-"):
        player = RANDOM
    parts = [f"=== {episode.task_id} [{player}] reward {sum(episode.rewards):.3f} ===", episode.prompt]
    for turn in episode.turns:
        parts += [f"[{player}] {turn.completion}", f"[reward {turn.reward:+.3f}] {turn.feedback}"]
    return "\n\n".join(parts)


def _countdown_reply(seen: CountdownObservation, rng: Random) -> str:
    first, *rest = rng.sample(list(seen.numbers), len(seen.numbers))
    return f"<answer>{first}{''.join(f' {rng.choice(_OPERATORS)} {number}' for number in rest)}</answer>"


def _sql_reply(seen: SqlObservation, rng: Random) -> str:
    if seen.budget_remaining == 1 or (seen.result and rng.random() < 0.3):
        values = [value for line in seen.result.splitlines()[1:] for value in line.split(" | ")]
        return f"ANSWER: {rng.choice(values or ['0'])}"
    table = rng.choice(seen.schema_info.splitlines() or [""])
    quoted = '"' + table.replace('"', '""') + '"'
    return rng.choice([f"DESCRIBE: {table}", f"SAMPLE: {table}", f"QUERY: SELECT count(*) FROM {quoted}"])


_OPERATORS = "+-*/"
_REPLIES: dict[type, Callable[..., str]] = {
    CountdownObservation: _countdown_reply,
    SqlObservation: _sql_reply,
}
