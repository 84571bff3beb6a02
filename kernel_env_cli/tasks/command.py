"""`kernel-env tasks`: list, show, audit and generate kernel tasks."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from kernel_env.service_options import EVALUATOR_FLAGS, TASK_MODE_FLAGS, ServiceOptions
from kernel_env_cli.services import with_service_flags
from kernel_env_cli.task_flags import (
    DifficultyNames,
    Levels,
    Match,
    Sample,
    SplitName,
    TaskIds,
    chosen_difficulty,
)

app = typer.Typer(rich_markup_mode=None)

Seed = Annotated[int, Option("--seed", metavar="N", help="The same seed gives the same tasks.")]
Json = Annotated[bool, Option("--json", help="One JSON object a line.")]


@app.callback(invoke_without_command=True)
@with_service_flags("tasks")
def list_tasks(
    context: typer.Context,
    services: ServiceOptions,
    environment: Annotated[
        str, Option(metavar="NAME", help="List what this environment offers, such as sql, by difficulty.")
    ] = "",
    task: TaskIds = None,
    level: Levels = None,
    difficulty: DifficultyNames = None,
    split: SplitName = "",
    match: Match = "",
    sample: Sample = None,
    seed: Seed = 0,
    as_json: Json = False,
    source: Annotated[
        bool, Option("--source", help="As --json, with each task's source: a file that --tasks takes.")
    ] = False,
) -> None:
    """List tasks; or show, audit or generate kernel tasks."""
    if context.invoked_subcommand:
        if any(context.params.values()):
            raise typer.BadParameter(f"put options after {context.invoked_subcommand!r}")
        return
    from kernel_env.task_choice import TaskChoice
    from kernel_env_cli.tasks import listing

    choice = TaskChoice(
        difficulty=chosen_difficulty(level, difficulty), split=split, match=match, sample=sample, seed=seed
    )
    if not environment:
        entries = listing.choose(listing.load(services.task_paths), task or (), choice)
        listing.print_kernel_tasks(entries, as_json=as_json, with_source=source)
    elif source:
        raise typer.BadParameter("--source doesn't go with --environment")
    else:
        offered = listing.offered(environment, services.task_paths, task or ())
        listing.print_offered(choice.of(offered), as_json=as_json)


@app.command()
@with_service_flags("tasks")
def show(
    services: ServiceOptions,
    task_id: Annotated[str, Argument(metavar="ID")],
    solution: Annotated[bool, Option("--solution", help="A starter task's Triton solution.")] = False,
) -> None:
    """Print a task's source."""
    from env_service.kernel_tasks.catalog import load_catalog, starter_solution

    source = load_catalog(services.task_paths).task(task_id).source
    print((starter_solution(task_id) if solution else source).removesuffix("\n"))


@app.command()
@with_service_flags(*TASK_MODE_FLAGS, *EVALUATOR_FLAGS)
def audit(
    services: ServiceOptions,
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="[default: all]")] = None,
    task: TaskIds = None,
    level: Levels = None,
    difficulty: DifficultyNames = None,
    split: SplitName = "",
    match: Match = "",
    sample: Sample = None,
    seed: Seed = 0,
    as_json: Json = False,
    record_only: Annotated[
        bool, Option("--record-only", help="Only record each task and give its shapes; run nothing.")
    ] = False,
) -> None:
    """Run tasks, to find those on which a reward would mean nothing.

    Exits with 1 if a task is flawed, broken or not runnable, and with 2 if the evaluator failed.
    """
    from kernel_env.local import evaluator_address
    from kernel_env.task_choice import TaskChoice
    from kernel_env.v1.evaluator_pb2 import DescribeTaskRequest
    from kernel_env_cli.evaluators import task_mode
    from kernel_env_cli.tasks.audit import run_audit
    from kernel_env_cli.tasks.listing import choose, load

    choice = TaskChoice(
        difficulty=chosen_difficulty(level, difficulty), split=split, match=match, sample=sample, seed=seed
    )
    entries = choose(load(services.task_paths), [*(ids or ()), *(task or ())], choice)
    template = DescribeTaskRequest(task=task_mode(services), skip_audit=record_only)
    with evaluator_address(services) as address:
        status = run_audit(address, entries, template, as_json=as_json)
    raise typer.Exit(status)


@app.command()
def generate(
    out: Annotated[Path, Option("--out", metavar="DIR", help="A new or empty folder, for levelN/*.py.")],
    count: Annotated[int, Option("--count", metavar="N", help="How many tasks, over all levels.")] = 3000,
    level: Levels = None,
    seed: Seed = 0,
    solutions: Annotated[
        Path | None,
        Option(metavar="FILE", help="A new file for Triton solutions, which evaluate and --warm-start take."),
    ] = None,
) -> None:
    """Write new tasks, of which none repeats a KernelBench task."""
    from kernel_env_cli.tasks.generate import write_tasks

    write_tasks(out.expanduser(), count, seed, level, solutions and solutions.expanduser())
