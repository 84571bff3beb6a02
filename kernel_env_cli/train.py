"""`kernel-env train`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kernel_env.service_options import ENV_FLAGS, ServiceOptions
from kernel_env_cli.services import EnvAddress, with_service_flags
from kernel_env_cli.task_flags import DifficultyNames, Levels, Match, Sample, TaskIds, chosen_difficulty


@with_service_flags(*ENV_FLAGS)
def train(
    services: ServiceOptions,
    config: Annotated[Path | None, Argument(help="A YAML file of settings. Flags override it.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="A chat model's hub name or folder.")] = None,
    out: Annotated[Path | None, Option(help="The run's folder. [default: runs/train]")] = None,
    environment: Annotated[
        str | None, Option(metavar="NAME", help="kernel, sql, countdown or module:Class. [default: kernel]")
    ] = None,
    task: TaskIds = None,
    level: Levels = None,
    difficulty: DifficultyNames = None,
    match: Match = "",
    sample: Sample = None,
    steps: Annotated[int | None, Option(help="Optimiser steps. [default: 100]")] = None,
    max_turns: Annotated[int | None, Option(help="[default: the environment's]")] = None,
    lora_rank: Annotated[int | None, Option(help="0 trains the full weights. [default: 0]")] = None,
    warm_start: Annotated[
        Path | None, Option(help="A run, or a batch of solutions, to fine-tune on first.")
    ] = None,
    processes: Annotated[int | None, Option(help="Trainer processes, one a GPU. [default: 1]")] = None,
    resume: Annotated[
        bool | None, Option("--resume", help="Go on from the last checkpoint in --out.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Any setting, such as trl.beta=0.01. May be repeated."),
    ] = None,
    env: EnvAddress = None,
) -> None:
    """Train a model on an environment with multi-turn GRPO."""
    from kernel_env.logs import configure_logging
    from trainer.config import parse_settings, read_config

    flags = {
        "model": model,
        "out": out,
        "environment": environment,
        "task_ids": task or None,
        "difficulty": chosen_difficulty(level, difficulty) or None,
        "match": match or None,
        "sample": sample,
        "steps": steps,
        "max_turns": max_turns,
        "lora_rank": lora_rank,
        "warm_start": warm_start,
        "processes": processes,
        "resume": resume,
        "env": env,
    }
    overrides = {name: value for name, value in flags.items() if value is not None}
    overrides |= {f"services.{name}": value for name, value in asdict(services).items() if value}
    checked = read_config(config, overrides | parse_settings(settings or ()))

    from trainer import training
    from trainer.run_folder import last_step

    configure_logging()
    try:
        print(training.train(checked))
    except KeyboardInterrupt:
        print(f"Stopped. With --resume it goes on after step {last_step(checked.out)}.", file=sys.stderr)
        raise
