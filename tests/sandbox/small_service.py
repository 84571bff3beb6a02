"""Stands in for the evaluator: runs each line of its input in a sandbox, and prints how that went."""

import asyncio
import json
import sys

from evaluator_service.sandbox.confinement import Confinement
from evaluator_service.sandbox.fork_server import ForkServer

MEMORY_BYTES = 128 * 2**20


async def main():
    async with (
        ForkServer("obedient", Confinement(MEMORY_BYTES), spares=1) as recorder,
        ForkServer("obedient", Confinement(MEMORY_BYTES, may_execute=True)) as compiler,
        ForkServer("obedient", Confinement(MEMORY_BYTES, gpu=True)) as gpu,
    ):
        servers = {"recorder": recorder, "compiler": compiler, "gpu": gpu}
        while line := await asyncio.to_thread(sys.stdin.readline):
            role, code = json.loads(line)
            outcome = await servers[role].run(code.encode(), cpu_s=30, wall_s=60, max_reply_bytes=2**20)
            print(json.dumps([outcome.ending.name, outcome.reply.decode(), outcome.detail, outcome.output]))


asyncio.run(main())
