"""Plays episodes of any environment. A turn is played once, and answered only when it is on the disk."""

import math
import time
from collections.abc import Awaitable, Callable, Sequence

from google.protobuf.message import Message
from grpc import StatusCode

from env_service import metrics, requests
from env_service.environment import Environment, Outcome, Turn
from env_service.event_log import EventLog
from env_service.open_episodes import OpenEpisodes
from env_service.options import EnvOptions
from env_service.registry import find_environment
from env_service.store import Episode, PlayedTurn, Store
from env_service.task_index import TaskIndex
from kernel_env.details import set_detail
from kernel_env.env_calls import new_episode_id
from kernel_env.errors import StatusError
from kernel_env.v1.env_pb2 import (
    DescribeEnvironmentResponse,
    EpisodeState,
    ListTasksRequest,
    ListTasksResponse,
    Observation,
    ResetRequest,
    StepRequest,
)

MAX_CALL_BYTES = 1024**3


class Episodes:
    """The env service's calls. Each method raises `StatusError` with the codes that env.proto lists."""

    def __init__(
        self, environments: Sequence[Environment], store: Store, events: EventLog | None, options: EnvOptions
    ) -> None:
        self._main = environments[0]
        self._environments = {each.name.lower(): each for each in environments}
        # A user's own environment also answers to its import path, which is all that a command knows of it.
        by_kind = {type(each): each for each in environments}
        self._environments |= {name.lower(): by_kind[find_environment(name)] for name in options.environments}
        self._indexes = {each.name: TaskIndex(each) for each in environments}
        self._rubrics = {each.name: each.describe_rubric() for each in environments}
        self._store = store
        self._events = events
        self._options = options
        self._calls = 0
        self._call_bytes = 0
        self.open = OpenEpisodes(store, options)

    def list_tasks(self, request: ListTasksRequest) -> ListTasksResponse:
        """One page of an environment's tasks."""
        return self._indexes[self._environment(request.environment).name].page(request)

    async def describe_environment(self, name: str) -> DescribeEnvironmentResponse:
        environment = self._environment(name)
        description = DescribeEnvironmentResponse(name=environment.name)
        if environment.needs_evaluator and (evaluator := environment.setup.evaluator):
            description.evaluator.CopyFrom(await evaluator.capabilities())
            description.policy, description.baseline = self._options.policy, self._options.baseline
            description.precision, description.backward = self._options.precision, self._options.backward
            description.kernelbench = self._options.kernelbench
        return description

    async def reset(self, request: ResetRequest) -> Observation:
        """Starts an episode, or gives the first answer again to a repeat."""
        return await self._admit(self._reset, request, request.episode_id or new_episode_id())

    async def step(self, request: StepRequest) -> Observation:
        """Plays a turn, or gives the first answer again to a repeat."""
        return await self._admit(self._step, request, request.episode_id)

    async def state(self, episode_id: str) -> EpisodeState:
        """The episode so far, as a client may see it."""
        episode = await self.open.get(episode_id)
        environment = self._environment(episode.environment, StatusCode.FAILED_PRECONDITION)
        shown = EpisodeState(
            episode_id=episode.id,
            environment=episode.environment,
            task_id=episode.task_id,
            turn=episode.turn,
            max_turns=episode.max_turns,
            done=bool(episode.done),
            rewards=await self._store.rewards(episode),
        )
        if (detail := environment.show_state(environment.state_type.FromString(episode.state))) is not None:
            set_detail(shown, detail)
        return shown

    async def _admit[Request: (ResetRequest, StepRequest)](
        self, play: Callable[[Request, str], Awaitable[Observation]], request: Request, episode_id: str
    ) -> Observation:
        size = request.ByteSize()
        self._calls += 1
        self._call_bytes += size
        metrics.CALLS.set(self._calls)
        try:
            if self._calls > self._options.max_calls:
                message = f"the limit of {self._options.max_calls:,} resets and steps at once is reached"
                raise StatusError(StatusCode.RESOURCE_EXHAUSTED, message)
            if self._call_bytes > MAX_CALL_BYTES:
                message = f"the limit of {MAX_CALL_BYTES:,} bytes in resets and steps at once is reached"
                raise StatusError(StatusCode.RESOURCE_EXHAUSTED, message)
            async with self.open.hold(episode_id):
                return await play(request, episode_id)
        except Exception as error:
            metrics.FAILED_CALLS.labels(
                error.code.name if isinstance(error, StatusError) else "INTERNAL"
            ).inc()
            raise
        finally:
            self._calls -= 1
            self._call_bytes -= size
            metrics.CALLS.set(self._calls)

    async def _reset(self, request: ResetRequest, episode_id: str) -> Observation:
        environment = self._environment(request.environment)
        requests.check_limits(request, episode_id)
        digest = requests.digest(request)
        if request.episode_id and (first := await self._store.turn(episode_id, 0)):
            if first.request_digest != digest:
                raise StatusError(StatusCode.ALREADY_EXISTS, f"another request began episode {episode_id}")
            return await self._answer_again(first)
        operators_turns = self._options.max_turns if environment is self._main else None
        max_turns = request.max_turns or operators_turns or environment.usual_turns()
        async with self.open.room_for_another():
            if request.HasField("task_source"):
                task_id, source = requests.own_task(environment, request)
            else:
                task_id, source = await self._indexes[environment.name].choose(request), ""
            turn = Turn(task_id, 0, max_turns, source)
            state = environment.state_type()
            outcome = await environment.reset(turn, state)
            observation = await self._record(environment, episode_id, turn, state, outcome, digest)
        metrics.RESETS.labels(environment.name).inc()
        return observation

    async def _step(self, request: StepRequest, episode_id: str) -> Observation:
        episode = await self.open.get(episode_id)
        environment = self._environment(episode.environment, StatusCode.FAILED_PRECONDITION)
        action = requests.read_action(environment, request.action)
        digest = requests.digest(request.action)
        if 0 < request.turn <= episode.turn:
            first = await self._store.turn(episode_id, request.turn)
            if first and first.request_digest == digest:
                return await self._answer_again(first)
        requests.check_is_next(episode, request.turn)
        requests.check_rubric(episode, self._rubrics[environment.name])
        turn = Turn(episode.task_id, episode.turn + 1, episode.max_turns)
        state = environment.state_type.FromString(episode.state)
        outcome = await environment.step(turn, state, action)
        observation = await self._record(environment, episode_id, turn, state, outcome, digest)
        metrics.STEPS.labels(environment.name).inc()
        return observation

    async def _record(
        self,
        environment: Environment,
        episode_id: str,
        turn: Turn,
        state: Message,
        outcome: Outcome,
        digest: bytes,
    ) -> Observation:
        observation = _observation(episode_id, turn, outcome, environment.discount)
        episode = Episode(
            id=episode_id,
            environment=environment.name,
            task_id=turn.task_id,
            max_turns=turn.max_turns,
            turn=turn.number,
            done=observation.done,
            state=state.SerializeToString(),
            updated_at=time.time(),
            rubric=self._rubrics[environment.name],
        )
        stored = Observation()
        stored.CopyFrom(observation)
        environment.shrink(stored)
        played = PlayedTurn(episode_id, turn.number, digest, observation.reward, stored.SerializeToString())
        await self._store.save(episode, played)
        self.open.put(episode)
        if self._events:
            self._events.add(environment.name, observation, outcome.log)
        return observation

    async def _answer_again(self, first: PlayedTurn) -> Observation:
        metrics.REPEATS.inc()
        observation = Observation.FromString(first.observation)
        episode = await self.open.get(first.episode_id)
        environment = self._environment(episode.environment, StatusCode.FAILED_PRECONDITION)
        environment.restore(observation, environment.state_type.FromString(episode.state))
        return observation

    def _environment(self, name: str, code: StatusCode = StatusCode.INVALID_ARGUMENT) -> Environment:
        environment = self._environments.get(name.lower()) if name else self._main
        if environment is None:
            offered = ", ".join(self._indexes)
            raise StatusError(code, f"unknown environment {name[:100]!r}: this service offers {offered}")
        return environment


def _observation(episode_id: str, turn: Turn, outcome: Outcome, discount: float | None) -> Observation:
    observation = Observation(
        episode_id=episode_id,
        task_id=turn.task_id,
        turn=turn.number,
        max_turns=turn.max_turns,
        done=outcome.done or turn.number >= turn.max_turns,
        text=outcome.text,
        system=outcome.system,
        correct=outcome.correct,
        discount=discount,
    )
    for name, score in outcome.scores.items():
        if not math.isfinite(score):
            raise StatusError(
                StatusCode.INTERNAL, f"the rubric's part {name!r} gave {score}; no turn was used"
            )
        observation.reward_parts.add(name=name, score=score)
    observation.reward = outcome.reward
    if outcome.detail is not None:
        set_detail(observation, outcome.detail)
    return observation
