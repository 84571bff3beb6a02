"""`kernel-env tasks`: list, show, audit and generate kernel tasks."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from kernel_env.service_options import ServiceOptions
from kernel_env_cli.progress import progress_bar
from kernel_env_cli.services import EVALUATOR_FLAGS, Tasks, evaluator_address, with_service_flags

app = typer.Typer(rich_markup_mode=None)

Levels = Annotated[list[int] | None, Option("--level", metavar="N", help="Only this level. May be repeated.")]
Match = Annotated[
    str, Option("--match", metavar="TEXT", help="Only ids that contain this text, in any letter case.")
]
Splits = Annotated[str, Option("--split", metavar="train|eval", help="Only this split.")]
Sample = Annotated[
    int | None, Option("--sample", metavar="N", min=1, help="Only this many, drawn at random.")
]
Seed = Annotated[int, Option("--seed", metavar="N", help="The same seed gives the same tasks.")]
Json = Annotated[bool, Option("--json", help="One JSON object a line.")]


@app.callback(invoke_without_command=True)
def list_tasks(
    context: typer.Context,
    tasks: Tasks = None,
    environment: Annotated[
        str, Option(metavar="NAME", help="List what this environment offers, such as sql, by difficulty.")
    ] = "",
    level: Levels = None,
    split: Splits = "",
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
    from kernel_env_cli import task_listing

    choice = task_listing.Choice(split, match, sample, seed)
    if not environment:
        entries = choice.of(task_listing.load(tasks or []), level)
        task_listing.print_kernel_tasks(entries, as_json=as_json, with_source=source)
    elif level or source:
        raise typer.BadParameter("--level and --source don't go with --environment")
    else:
        task_listing.print_offered(choice.of(task_listing.offered(environment, tasks or [])), as_json=as_json)


@app.command()
def show(
    task_id: Annotated[str, Argument(metavar="ID")],
    tasks: Tasks = None,
    solution: Annotated[bool, Option("--solution", help="A starter task's Triton solution.")] = False,
) -> None:
    """Print a task's source."""
    from env_service.kernel_tasks.catalog import load_catalog, starter_solution

    source = load_catalog(tasks or []).task(task_id).source
    print((starter_solution(task_id) if solution else source).removesuffix("\n"))


@app.command()
@with_service_flags(*EVALUATOR_FLAGS)
def audit(
    services: ServiceOptions,
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="[default: all]")] = None,
    level: Levels = None,
    split: Splits = "",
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
    from kernel_env_cli.task_audit import run_audit
    from kernel_env_cli.task_listing import Choice, load

    catalog = load(services.task_paths)
    named = [catalog.entry(task_id) for task_id in dict.fromkeys(ids or catalog.ids)]
    entries = Choice(split, match, sample, seed).of(named, level)
    with evaluator_address(services) as address:
        status = run_audit(address, entries, as_json=as_json, record_only=record_only)
    raise typer.Exit(status)


@app.command()
def generate(
    out: Annotated[Path, Option("--out", metavar="DIR", help="A new or empty folder, for levelN/*.py.")],
    count: Annotated[int, Option("--count", metavar="N", help="How many tasks, over all levels.")] = 3000,
    level: Levels = None,
    seed: Seed = 0,
) -> None:
    """Write new tasks, of which none repeats a KernelBench task."""
    from env_service.kernel_tasks.generator import compose

    out = out.expanduser()
    if out.exists() and any(out.iterdir()):
        raise ValueError(f"{out} is not empty: give --out a new folder")
    with progress_bar("Generating", count) as advance:
        for task in compose.generate(count, seed, level or tuple(compose.PLANS)):
            path = out / f"{task.id}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(task.source, encoding="utf-8")
            advance()
    print(f"wrote {count} tasks; use them with --tasks {shlex.quote(str(out))}")
