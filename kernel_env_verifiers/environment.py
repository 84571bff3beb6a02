"""A taskset of an env service's tasks, and the environment that plays them."""

from collections.abc import Iterator
from typing import Literal

import verifiers.v1 as vf
from pydantic import Field, PositiveInt

from kernel_env.env_client import DEFAULT_ADDRESS, AsyncEnvClient, EnvClient
from kernel_env.errors import SetupError
from kernel_env.playable import first_observations
from kernel_env.task_choice import TaskChoice
from trainer.run.episodes import Episode, LoggedTurn, ReturnKind, episode_return


class ServiceConfig(vf.TasksetConfig):
    """The settings under `env.taskset`."""

    address: str = DEFAULT_ADDRESS
    """The env service. The token comes from KERNEL_ENV_TOKEN."""
    environment: str = ""
    """If empty, the service's main one."""
    split: Literal["train", "eval"] = "train"
    difficulty: str = ""
    """Only tasks of this difficulty, or of several: "level1,level2"."""
    max_turns: PositiveInt | None = None
    """If unset, the environment's default."""


class ServiceData(vf.TaskData):
    """Names a task. Its prompt comes with each reset, so that it always says how the reply is judged."""

    task_id: str


class ServiceTask(vf.Task[ServiceData]):
    """One task of the env service."""


class ServiceTaskset(vf.Taskset[ServiceTask, ServiceConfig]):
    """The service's tasks, without those that are flawed or can't run there."""

    def load(self) -> Iterator[ServiceTask]:
        config = self.config
        with EnvClient(config.address) as env:
            choice = TaskChoice(split=config.split, difficulty=config.difficulty)
            tasks = choice.of(env.list_tasks(config.environment))
            found = False
            for first in filter(None, first_observations(env, tasks, config.environment)):
                found = True
                yield ServiceTask(
                    ServiceData(name=first.task_id, task_id=first.task_id, prompt=None), config.task
                )
        if not found:
            raise SetupError(f"all {len(tasks):,} tasks are flawed, or can't run at {config.address}")


class EpisodeConfig(vf.EnvConfig):
    """The settings under `env`."""

    player: vf.AgentConfig = vf.AgentConfig(harness={"id": "null"}, runtime={"type": "subprocess"})
    """A plain chat on this machine. The model gets no tools, so it needs no sandbox."""
    episode_return: ReturnKind = "discounted"
    """How an episode's rewards become its one reward."""
    gamma: float | None = Field(default=None, ge=0, le=1)
    """If unset, it is left to the environment."""


class EpisodeEnv(vf.Env[EpisodeConfig]):
    """Plays the user's part with the service's feedback. A fault fails the episode, and is never a reward."""

    async def start(self) -> None:
        self._service = AsyncEnvClient(self.taskset.config.address)

    async def stop(self) -> None:
        if hasattr(self, "_service"):
            await self._service.close()

    async def run(self, task: ServiceTask, agents: vf.Agents) -> None:
        config = self.taskset.config
        seen = await self._service.reset(
            task.data.task_id, environment=config.environment, max_turns=config.max_turns
        )
        episode = Episode.from_reset(seen, config.environment)
        if seen.system and task.data.system_prompt is None:
            task = task.with_data(system_prompt=seen.system)
        async with agents.player.interaction(task) as interaction:
            while not seen.done and not (segment := await interaction.turn(seen.text)).terminated:
                answered = [call for call in interaction.trace.calls if call.error is None]
                reply, truncated = segment.last_reply, answered[-1].finish_reason == "length"
                seen = await self._service.step(seen, reply, truncated=truncated)
                episode = episode.with_turn(LoggedTurn.from_observation(seen, reply, truncated=truncated))
        trace = interaction.trace
        if trace.ok:
            gamma = episode.gamma(self.config.gamma)
            trace.record_reward("return", episode_return(episode.rewards, self.config.episode_return, gamma))
            trace.record_metrics({"correct": episode.correct, "speedup": episode.best_speedup or 0.0})
            trace.info["turn_rewards"] = list(episode.rewards)
