"""A runner inside the sandbox, for the operator's tasks whose own Python must run as the reference."""

import os

from evaluator_service.runner import main
from evaluator_service.sandbox.channel import Channel
from evaluator_service.untrusted.task_module import build_model

warm_up = main.warm_up


def serve(channel: Channel) -> None:
    os.environ["KERNEL_ENV_RUNNER_CACHE"] = os.path.abspath("triton")  # noqa: PTH100
    main.serve(channel, build_model)
