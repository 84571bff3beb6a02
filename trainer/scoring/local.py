"""A model run in this process by transformers. The episodes that wait for a reply share one batch."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

import torch

from kernel_env.errors import SetupError
from trainer.models import LocalModel, context_window, load_chat, load_config, release_gpu
from trainer.run.episodes import Usage
from trainer.scoring.model import Completion, Messages, Model, ModelDown, WindowFull
from trainer.scoring.settings import Settings

DEFAULT_MAX_TOKENS = 4096
# How long a batch waits for episodes that are still with the environment.
_GATHER_S = 0.25


class BatchedModel(Model):
    """With `take_turns`, the default on a GPU, it never generates while a kernel may be being timed."""

    def __init__(self, settings: Settings, *, take_turns: bool | None = None) -> None:
        """Loads no weights yet."""
        template_kwargs = settings.extra_body.get("chat_template_kwargs", {})
        if settings.extra_body.keys() - {"chat_template_kwargs"} or not isinstance(template_kwargs, dict):
            raise SetupError("for a local model, --extra-body takes only an object `chat_template_kwargs`")
        self._settings = settings
        self._chat = load_chat(settings.model, template_kwargs)
        window = context_window(load_config(settings.model))
        self._max_tokens = settings.max_tokens or min(DEFAULT_MAX_TOKENS, window // 4)
        if self._max_tokens >= window:
            raise SetupError(f"--max-tokens must be under the {window:,} tokens of the model's window")
        take_turns = torch.cuda.is_available() if take_turns is None else take_turns
        self._gather_s = None if take_turns else _GATHER_S
        self._episodes = 0
        self._waiting: list[tuple[list[int], asyncio.Future[list[int]]]] = []
        self._changed = asyncio.Event()
        self._closed = False

    def load(self) -> None:
        temperature = 1.0 if self._settings.temperature is None else self._settings.temperature
        self._model = LocalModel.load(self._settings.model, self._chat, self._max_tokens, temperature)
        self._model.model.register_forward_pre_hook(self._stop_if_closed)

    async def __aenter__(self) -> Self:
        self._batcher = asyncio.create_task(self._serve())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._closed = True
        self._batcher.cancel()

    @contextmanager
    def episode(self) -> Iterator[None]:
        self._episodes += 1
        try:
            yield
        finally:
            self._episodes -= 1
            self._changed.set()

    async def complete(self, messages: Messages) -> Completion:
        prompt = self._chat.prompt_ids(messages)
        if len(prompt) + self._max_tokens > self._model.window:
            raise WindowFull(
                f"{len(prompt):,} tokens and a reply of {self._max_tokens:,} "
                f"do not fit the model's window of {self._model.window:,}"
            )
        sampled = asyncio.get_running_loop().create_future()
        self._waiting.append((prompt, sampled))
        self._changed.set()
        ids = await sampled
        reply = self._chat.reply(ids)
        return Completion(reply.text, reply.truncated, usage=Usage(len(prompt), len(ids)))

    async def _serve(self) -> None:
        while True:
            await self._until(1)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._until(None), self._gather_s)
            batch, self._waiting = self._waiting, []
            work = asyncio.to_thread(self._generate, [prompt for prompt, _ in batch])
            [results] = await asyncio.gather(work, return_exceptions=True)
            for row, (_, future) in enumerate(batch):
                if future.cancelled():
                    continue
                if isinstance(results, BaseException):
                    future.set_exception(ModelDown(f"generation failed: {results!r}"))
                else:
                    future.set_result(results[row])

    async def _until(self, count: int | None) -> None:
        """Waits until `count` episodes want a reply or, for None, all of them."""
        while len(self._waiting) < (count or self._episodes):
            self._changed.clear()
            await self._changed.wait()

    def _generate(self, prompts: list[list[int]]) -> list[list[int]]:
        """A batch that is too large for the GPU is done in halves."""
        try:
            return self._model.generate(prompts)
        except torch.OutOfMemoryError:
            if len(prompts) == 1:
                raise
        finally:
            release_gpu()
        half = len(prompts) // 2
        return self._generate(prompts[:half]) + self._generate(prompts[half:])

    def _stop_if_closed(self, *_: object) -> None:
        # Otherwise Ctrl-C would wait for the whole batch.
        if self._closed:
            raise InterruptedError
