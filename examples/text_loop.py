"""Any environment as text in and text out, with the `init`, `step` and `close` that SkyRL calls.

With `kernel-env serve` running:  python examples/text_loop.py [ADDRESS]
"""

import sys
from typing import Any

from kernel_env.env_client import DEFAULT_ADDRESS, EnvClient

Messages = list[dict[str, str]]


class TextEnv:
    """One episode. Any number of them, in any threads, may share a client."""

    def __init__(self, client: EnvClient, **reset: Any) -> None:
        super().__init__()
        self._client = client
        self._reset = reset

    def init(self, prompt: Messages) -> tuple[Messages, dict[str, str]]:
        self._last = self._client.reset(**self._reset)
        return [*prompt, {"role": "user", "content": self._last.text}], {"task_id": self._last.task_id}

    def step(self, action: str) -> dict[str, Any]:
        last = self._last = self._client.step(self._last, action)
        return {
            "observations": [] if last.done else [{"role": "user", "content": last.text}],
            "reward": last.reward,
            "done": last.done,
            "metadata": {part.name: part.score for part in last.reward_parts},
        }

    def close(self) -> None:
        """The service puts idle episodes away by itself."""


def model(messages: Messages) -> str:
    """Put your model here. This one counts the orders, then answers with the count."""
    if len(messages) == 1:
        return "QUERY: SELECT count(*) FROM orders"
    return f"ANSWER: {messages[-1]['content'].splitlines()[1]}"


if __name__ == "__main__":
    with EnvClient(sys.argv[1] if sys.argv[1:] else DEFAULT_ADDRESS) as client:
        env = TextEnv(client, environment="sql", task_id="roastery/01")
        messages, _ = env.init([])
        done = False
        while not done:
            reply = model(messages)
            result = env.step(reply)
            messages += [{"role": "assistant", "content": reply}, *result["observations"]]
            done = result["done"]
            print(f"{reply} -> {result['reward']:.3f}")
