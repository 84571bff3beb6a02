"""`kernel-env tasks`: list, show, audit and generate kernel tasks."""

import json
import random
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from kernel_env.service_options import ServiceOptions
from kernel_env_cli.progress import progress_bar
from kernel_env_cli.services import EVALUATOR_FLAGS, Tasks, evaluator_address, with_service_flags

if TYPE_CHECKING:
    from env_service.kernel_tasks.catalog import Catalog, TaskEntry

_MAX_ID_COLUMN = 80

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
    """List the kernel tasks; or show, audit or generate them."""
    if context.invoked_subcommand:
        if any(context.params.values()):
            raise typer.BadParameter(f"put options after {context.invoked_subcommand!r}")
        return
    entries = _select(list(_load(tasks or [])), level, split, match, sample, seed)
    if as_json or source:
        _print_json(entries, source)
        return
    width = min(_MAX_ID_COLUMN, max(len(entry.id) for entry in entries))
    print(f"{'id':{width}}  level  split")
    for entry in entries:
        print(f"{entry.id:{width}}  {'-' if entry.level is None else entry.level:<5}  {_split(entry)}")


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

    catalog = _load(services.task_paths)
    named = [catalog.entry(task_id) for task_id in dict.fromkeys(ids or catalog.ids)]
    entries = _select(named, level, split, match, sample, seed)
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


def _load(paths: Sequence[Path]) -> "Catalog":
    from env_service.kernel_tasks.catalog import load_catalog

    catalog = load_catalog(paths)
    for note in catalog.skipped_notes():
        print(note, file=sys.stderr)
    return catalog


def _select(
    entries: list["TaskEntry"],
    levels: list[int] | None,
    split: str,
    match: str,
    sample: int | None,
    seed: int,
) -> list["TaskEntry"]:
    if split.lower() not in ("", "train", "eval"):
        raise ValueError(f"--split takes train or eval, not {split!r}")
    kept = [
        entry
        for entry in entries
        if (not levels or entry.level in levels)
        and match.lower() in entry.id.lower()
        and (not split or _split(entry) == split.lower())
    ]
    if not kept:
        raise ValueError(f"the filters leave none of the {len(entries)} tasks")
    if sample is None or sample >= len(kept):
        return kept
    return [kept[index] for index in sorted(random.Random(seed).sample(range(len(kept)), sample))]


def _split(entry: "TaskEntry") -> str:
    from kernel_env.splits import SPLIT_EVAL, split_of

    return "eval" if split_of(entry.id) == SPLIT_EVAL else "train"


def _print_json(entries: list["TaskEntry"], with_source: bool) -> None:
    from kernel_env.errors import StatusError

    for entry in entries:
        try:
            last = {"source": entry.source} if with_source else {"origin": entry.origin}
        except StatusError as error:
            print(error.message, file=sys.stderr)
        else:
            print(json.dumps({"id": entry.id, "level": entry.level, "split": _split(entry), **last}))
