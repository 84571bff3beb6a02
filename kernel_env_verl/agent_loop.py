"""An agent loop for verl that plays whole episodes. Needs the `verl` extra."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopMetrics, AgentLoopOutput
from verl.utils.profiler import simple_timer
from verl.workers.rollout.replica import TokenOutput

from kernel_env.env_client import DEFAULT_ADDRESS
from kernel_env_verl.rows import metrics_of, start_episode
from trainer.chat import ChatFormat
from trainer.run.episodes import Episode, LoggedTurn, ReturnKind, episode_return


class Settings(BaseModel):
    """The `settings` of the loop's entry in `agent_loop_config_path`."""

    model_config = ConfigDict(extra="forbid")

    address: str = DEFAULT_ADDRESS
    # How an episode's rewards become its one score.
    episode_return: ReturnKind = "discounted"
    # None leaves it to the environment.
    gamma: Annotated[float, Field(ge=0, le=1)] | None = None
    # None lets one reply take all that is left of `response_length`.
    max_turn_tokens: PositiveInt | None = None


class EpisodeLoop(AgentLoopBase):
    """Makes one token stream of an episode: the ids that were sampled, then each feedback's, masked out.

    The episode ends early if `response_length` has no room for more. A fault raises, and is never a score.
    """

    def __init__(self, *args: Any, settings: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._settings = Settings(**(settings or {}))
        # Not verl's own merging, which would read a special token in quoted code as the end of a turn.
        self._chat = ChatFormat(self.processor or self.tokenizer, self.apply_chat_template_kwargs)

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> AgentLoopOutput:
        """Plays the task of one row."""
        session, seen = await start_episode(self._settings.address, row["extra_info"])
        episode = Episode.from_reset(seen, row["extra_info"]["environment"])
        stream = _Stream(await self.ct_build_initial_tokens(list(row["raw_prompt"])))
        seconds: dict[str, Any] = {}
        limit = self.rollout_config.response_length
        while True:
            room = min(limit - len(stream.ids), self._settings.max_turn_tokens or limit)
            with simple_timer("generate_sequences", seconds):
                sampled = await self._generate(episode.episode_id, stream, sampling_params, room)
            stream.add_reply(sampled)
            reply = self._chat.reply(sampled.token_ids)
            # The server also knows stop tokens that only the model's generation config lists.
            truncated = reply.truncated and sampled.stop_reason not in ("completed", "stop")
            with simple_timer("tool_calls", seconds):
                seen = await session.step(seen, reply.text, truncated=truncated)
            episode = episode.with_turn(LoggedTurn.from_observation(seen, reply.text, truncated=truncated))
            feedback = self._chat.feedback_ids(seen.text, after=sampled.token_ids[-1])
            if seen.done or len(stream.ids) + len(feedback) >= limit:
                return self._output(stream, episode, AgentLoopMetrics(**seconds))
            stream.add_feedback(feedback)

    async def _generate(
        self, episode_id: str, stream: "_Stream", sampling_params: dict[str, Any], max_tokens: int
    ) -> TokenOutput:
        # verl sends calls with one id to one server, which has the earlier turns in its cache.
        sampled = await self.server_manager.generate(
            request_id=episode_id,
            prompt_ids=stream.prompt_ids + stream.ids,
            sampling_params=sampling_params | {"max_tokens": max_tokens},
        )
        if sampled.stop_reason in ("aborted", "abort") or not sampled.token_ids:
            raise RuntimeError("the rollout server gave up on a reply, so the episode can't be scored")
        return sampled

    def _output(self, stream: "_Stream", episode: Episode, metrics: AgentLoopMetrics) -> AgentLoopOutput:
        score = episode_return(
            episode.rewards, self._settings.episode_return, episode.gamma(self._settings.gamma)
        )
        scores = {"turn_scores": list(episode.rewards), "reward_extra_info": metrics_of(episode, score)}
        return AgentLoopOutput(
            prompt_ids=stream.prompt_ids,
            response_ids=stream.ids,
            response_mask=stream.mask,
            response_logprobs=stream.logprobs if len(stream.logprobs) == len(stream.ids) else None,
            routed_experts=stream.routed_experts,
            reward_score=score,
            # verl counts messages: the prompt, the replies, and the feedback between them.
            num_turns=2 * len(episode.turns),
            metrics=metrics,
            extra_fields=stream.server_fields | scores | {"tool_rewards": []},
        )


class _Stream:
    """An episode's tokens so far, with what the rollout server said of them."""

    def __init__(self, prompt_ids: list[int]) -> None:
        self.prompt_ids = prompt_ids
        self.ids: list[int] = []
        self.mask: list[int] = []
        self.logprobs: list[float] = []
        self.routed_experts: Any = None
        self.server_fields: dict[str, Any] = {}

    def add_reply(self, sampled: TokenOutput) -> None:
        self.ids += sampled.token_ids
        self.mask += [1] * len(sampled.token_ids)
        self.logprobs += sampled.log_probs or []
        if (routes := sampled.routed_experts) is not None:
            # Earlier tokens keep the routes that their log-probabilities came from.
            earlier = routes[:0] if self.routed_experts is None else self.routed_experts
            self.routed_experts = np.concatenate((earlier, routes[len(earlier) :]))
        # verl tells how stale an episode is by the weights of its first reply and of its last.
        self.server_fields = sampled.extra_fields | self.server_fields
        if (newest := sampled.extra_fields.get("max_global_steps")) is not None:
            self.server_fields["max_global_steps"] = newest

    def add_feedback(self, ids: list[int]) -> None:
        self.ids += ids
        self.mask += [0] * len(ids)
        self.logprobs += [0.0] * len(ids)
