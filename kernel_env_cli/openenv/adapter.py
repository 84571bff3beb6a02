"""Serves an env service's episodes over OpenEnv's protocol. Needs the `openenv` extra."""

import json
import os
import socket
from functools import partial
from typing import Any

# Importing OpenEnv imports Gradio and FastMCP, which the adapter never starts. They must not call home.
os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")
os.environ.setdefault("FASTMCP_CHECK_FOR_UPDATES", "off")

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from grpc import StatusCode
from openenv.core.env_server import Action, Environment, HTTPEnvServer, Observation, State
from pydantic import ConfigDict, Field, model_validator
from starlette.types import ASGIApp, Receive, Scope, Send

from kernel_env.details import detail_as_json
from kernel_env.env_client import Session
from kernel_env.errors import StatusError
from kernel_env.v1 import env_pb2
from kernel_env.wire import MAX_REQUEST_BYTES

_RESET_OPTIONS = ("task_id", "task_source", "environment", "split", "difficulty", "max_turns")


class ReplyAction(Action):
    """Your reply as plain text, in the form that the observation asks for."""

    # With exactly one required field, verifiers sends a model's plain reply as that field.
    text: str
    truncated: bool = Field(default=False, description="Set by the trainer if the token limit cut the reply.")

    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _as_text(cls, action: object) -> object:
        """Turns a reply back into text. verifiers decodes one that happens to be JSON, which would fail."""
        if isinstance(action, dict) and isinstance(action.get("text"), str):
            return {"text": action["text"], "truncated": action.get("truncated") is True}
        return {"text": json.dumps(action.get("text", action) if isinstance(action, dict) else action)}


class TextObservation(Observation):
    """Only what the model may see, since the verifiers library shows it every field."""

    text: str = Field(description="The prompt, then the feedback.")
    turn: int
    max_turns: int


class EpisodeState(State):
    """What a trainer may want to know of an episode, and the model should not see."""

    task_id: str = ""
    correct: bool = False
    discount: float | None = Field(default=None, description="The gamma that the environment states.")
    reward_parts: dict[str, float] = Field(default_factory=dict, description="Of the last turn.")
    detail: dict[str, object] = Field(default_factory=dict, description="The last typed observation.")


class Adapter(Environment):
    """One OpenEnv session. OpenEnv gives each a thread, and all share one Rollout stream."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, stream: Session, environment: str) -> None:
        super().__init__()
        self._stream = stream
        self._environment = environment
        self._last = env_pb2.Observation()

    def reset(self, seed: int | None = None, episode_id: str | None = None, **options: Any) -> Observation:
        if unknown := options.keys() - _RESET_OPTIONS:
            known = ", ".join(("seed", "episode_id", *_RESET_OPTIONS))
            raise StatusError(StatusCode.INVALID_ARGUMENT, f"reset takes {known}; not {min(unknown)!r}")
        options.setdefault("environment", self._environment)
        # A trainer may pass its seed with every reset, also with one that names the task.
        seed = None if options.get("task_id") or options.get("task_source") else seed
        self._last = env_pb2.Observation()
        options |= {"seed": seed, "episode_id": episode_id}
        try:
            answer = self._stream.reset(**options)
        except (TypeError, ValueError) as error:
            given = {name: value for name, value in options.items() if value}
            raise StatusError(
                StatusCode.INVALID_ARGUMENT, f"can't reset with {given!r:.200}: {error}"
            ) from None
        return self._show(answer.result())

    def step(self, action: ReplyAction, timeout_s: float | None = None, **options: Any) -> Observation:
        if not self._last.episode_id:
            raise StatusError(StatusCode.FAILED_PRECONDITION, "reset first, on the same WebSocket session")
        return self._show(self._stream.step(self._last, action.text, truncated=action.truncated).result())

    @property
    def state(self) -> EpisodeState:
        last = self._last
        return EpisodeState(
            episode_id=last.episode_id or None,
            step_count=last.turn,
            task_id=last.task_id,
            correct=last.correct,
            discount=last.discount if last.HasField("discount") else None,
            reward_parts={part.name: part.score for part in last.reward_parts},
            detail=detail_as_json(last),
        )

    def _show(self, seen: env_pb2.Observation) -> Observation:
        self._last = seen
        reward = seen.reward if seen.turn else None
        # OpenEnv has no roles, so a system message goes before the prompt.
        text = "\n\n".join(filter(None, [seen.system, seen.text]))
        return TextObservation(
            text=text, turn=seen.turn, max_turns=seen.max_turns, done=seen.done, reward=reward
        )


def create_app(stream: Session, environment: str, max_sessions: int) -> ASGIApp:
    """`environment` is for resets that name none; if empty, the service's main one."""
    app = FastAPI(title="kernel-env", docs_url=None, redoc_url=None)
    app.add_exception_handler(StatusError, _status_response)
    HTTPEnvServer(
        partial(Adapter, stream, environment),
        ReplyAction,
        TextObservation,
        max_concurrent_envs=max_sessions,
        env_name="kernel-env",
        state_cls=EpisodeState,
    ).register_routes(app)
    return partial(_without_browsers, app)


def serve(listener: socket.socket, app: ASGIApp) -> None:
    """Serves on a bound socket until SIGINT or SIGTERM."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        log_level="warning",
        ws_max_size=MAX_REQUEST_BYTES,
        # A trainer that blocks its event loop as it generates answers no ping, and must keep its episode.
        ws_ping_interval=None,
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([listener])


async def _without_browsers(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """OpenEnv has no token, and any web page may open a WebSocket to loopback. Pages always send Origin."""
    if any(name == b"origin" for name, _ in scope.get("headers", ())):
        app = JSONResponse({"detail": "requests from web pages are refused"}, status_code=403)
    await app(scope, receive, send)


def _status_response(request: Request, error: Exception) -> JSONResponse:
    retryable = isinstance(error, StatusError) and error.retryable
    return JSONResponse({"detail": str(error)}, status_code=503 if retryable else 400)
