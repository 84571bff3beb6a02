"""Finds the code in a model's reply."""

import json
import re
import signal

from grpc import StatusCode

from env_service.kernel import join_worker
from env_service.reading.fences import CodeBlock, UnreadableReply, dedent, fenced_blocks, indented_blocks
from env_service.reading.markup import tagged_answer
from kernel_env.errors import StatusError
from kernel_env.precheck.pool import CPU_LIMIT_S
from kernel_env.replies import plain_lines, strip_thinking
from kernel_env.server.worker_pool import WorkerEnded, WorkerPool

_PYTHON = ("python", "py", "python3")
_MAY_BE_PYTHON = (*_PYTHON, "triton", "")
_DEFINES_MODEL = re.compile(r"\n(?:[ \t]*+class[ \t]+ModelNew\b|ModelNew[ \t]*=)")
_UNINDENTED_CODE = re.compile(r"^(?:import \w|from \S+ import |def \w|class \w)", re.MULTILINE)
_JOIN_WORKERS = 2


class CodeReader:
    """Reads the module that a reply means, which may be spread over several fences."""

    def __init__(self) -> None:
        # Telling which fences belong together takes Python's parser, which some code stalls for seconds.
        self._workers = WorkerPool(join_worker.__name__, [CPU_LIMIT_S], _JOIN_WORKERS)

    async def read(self, reply: str) -> str:
        """The module's source. Raises `UnreadableReply` if the reply has no answer to read."""
        blocks = code_blocks(reply)
        if len(blocks) == 1:
            return blocks[0]
        try:
            return (await self._workers.ask(json.dumps(blocks).encode())).decode()
        except WorkerEnded as ended:
            if ended.status in (-signal.SIGPROF, -signal.SIGSEGV):
                return blocks[-1]
            raise StatusError(StatusCode.UNAVAILABLE, f"the reply could not be read: {ended}") from ended

    async def close(self) -> None:
        """Stops the workers."""
        await self._workers.close()


def code_blocks(reply: str) -> list[str]:
    """The block that is the model's answer, last, after the earlier blocks that it might need."""
    answer = plain_lines(strip_thinking(reply))
    if reply and not answer:
        raise UnreadableReply(
            "The reply has no answer outside its thinking. Close the thinking, then write the module."
        )
    blocks = fenced_blocks(answer)
    if not blocks:
        answer = tagged_answer(answer) or answer
        if _UNINDENTED_CODE.search(answer):
            return [dedent(answer)]
        return _up_to_the_model(indented_blocks(answer)) or [dedent(answer)]
    # With no ModelNew, the block that is most likely Python earns the most useful feedback.
    return _up_to_the_model(blocks) or [min(reversed(blocks), key=_unlike_python).code]


def _up_to_the_model(blocks: list[CodeBlock]) -> list[str]:
    """The last block that defines ModelNew, after the Python blocks before it. Empty if none does."""
    for place, block in reversed(list(enumerate(blocks))):
        if block.language != "diff" and _DEFINES_MODEL.search(f"\n{block.code}"):
            return [*(each.code for each in blocks[:place] if each.language in _MAY_BE_PYTHON), block.code]
    return []


def _unlike_python(block: CodeBlock) -> int:
    return 0 if block.language in _PYTHON else 2 if block.language else 1
