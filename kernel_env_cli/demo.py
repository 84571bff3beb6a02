"""`kernel-env demo`."""

import difflib
from dataclasses import replace

from kernel_env.service_options import ServiceOptions
from kernel_env_cli.services import EnvAddress, with_service_flags

TASK_ID = "starter/softmax"
# Two mistakes that models make, each as the right text and the wrong one.
_MISTAKES = (
    ("BLOCK=triton.next_power_of_2(columns)", "BLOCK=columns"),
    ('other=-float("inf")', "other=0.0"),
)


@with_service_flags("evaluator", "gpus", "allow_weak_sandbox", "cache_dir")
def demo(services: ServiceOptions, env: EnvAddress = None) -> None:
    """Play one episode: a broken kernel, its feedback, and the fixes."""
    from rich.console import Console
    from rich.padding import Padding
    from rich.syntax import Syntax

    from env_service.kernel_tasks.catalog import load_catalog, starter_solution
    from kernel_env.env_client import EnvClient
    from kernel_env.local import env_address
    from kernel_env.v1.kernel_pb2 import KernelAction

    console = Console(markup=False, highlight=False, emoji=False)

    def show(title: str, code: str, language: str) -> None:
        console.rule(title, align="left")
        console.print(Syntax(code, language, theme="ansi_dark", word_wrap=True))

    attempts = _attempts(starter_solution(TASK_ID))
    show(f"Task {TASK_ID}", load_catalog().task(TASK_ID).source, "python")
    with env_address(env, replace(services, environment="kernel")) as address, EnvClient(address) as client:
        observation = client.reset(TASK_ID, environment="kernel", max_turns=len(attempts))
        for turn, code in enumerate(attempts):
            if turn:
                show(f"Turn {turn + 1}: a fix", _diff(attempts[turn - 1], code), "diff")
            else:
                show("Turn 1: a first try", code, "python")
            observation = client.step(observation, KernelAction(code=code))
            console.print(Padding.indent(observation.text, 4))
            console.print(
                f"reward {observation.reward:.2f}\n", style="green" if observation.correct else "red"
            )


def _attempts(solution: str) -> list[str]:
    """With every mistake at first, then one fewer each turn."""
    attempts = [solution]
    for right, wrong in reversed(_MISTAKES):
        attempts.insert(0, attempts[0].replace(right, wrong))
    return attempts


def _diff(before: str, after: str) -> str:
    lines = difflib.ndiff(before.splitlines(keepends=True), after.splitlines(keepends=True))
    return "".join(line for line in lines if line.startswith(("-", "+")))
