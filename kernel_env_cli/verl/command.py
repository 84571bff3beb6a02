"""`kernel-env verl`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from kernel_env.wire import ENV_PORT, LOOPBACK
from kernel_env_cli.task_flags import DifficultyNames, Levels, Match, Sample, SplitName, chosen_difficulty
from kernel_env_cli.tasks.command import Seed


def verl(
    out: Annotated[Path, Option(metavar="DIR", help="Gets train.parquet, eval.parquet and agent_loop.yaml.")],
    env: Annotated[
        str, Option(metavar="ADDRESS", help="The running env service that verl will train against.")
    ] = f"{LOOPBACK}:{ENV_PORT}",
    environment: Annotated[str, Option(metavar="NAME", help="[default: the service's main one]")] = "",
    max_turns: Annotated[
        int | None,
        Option(min=1, metavar="N", help="1 for the reward function. [default: the environment's]"),
    ] = None,
    level: Levels = None,
    difficulty: DifficultyNames = None,
    split: SplitName = "",
    match: Match = "",
    sample: Sample = None,
    seed: Seed = 0,
) -> None:
    """Write an env service's tasks as verl's Parquet, without those that are unfit to train on."""
    from kernel_env.task_choice import TaskChoice
    from kernel_env_cli.verl.files import write_files

    choice = TaskChoice(
        difficulty=chosen_difficulty(level, difficulty), split=split, match=match, sample=sample, seed=seed
    )
    write_files(out.expanduser(), env, environment, max_turns, choice)
