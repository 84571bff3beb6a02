"""`kernel-env report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

_EXIT_NOT_ALL_EXPORTED = 1


def report(
    run_dirs: Annotated[
        list[Path],
        Argument(
            metavar="RUN_DIR...", exists=True, help="Runs of baseline or train, or single logs of them."
        ),
    ],
    out: Annotated[
        Path | None,
        Option(metavar="FILE.html", help="[default: report.html, or comparison.html, in the first RUN_DIR]"),
    ] = None,
    export: Annotated[
        Path | None,
        Option(
            metavar="DIR", file_okay=False, help="Also write each task's best kernel there, as a package."
        ),
    ] = None,
    trained_on: Annotated[
        list[Path] | None,
        Option(
            metavar="RUN_DIR",
            exists=True,
            file_okay=False,
            help="A training run behind the scored models: warn of tasks that it saw. May be repeated.",
        ),
    ] = None,
) -> None:
    """Write one self-contained HTML page about a run, or compare runs on the tasks that they share.

    Exits with 1 if --export left out a task, as when one of its files was edited.
    """
    folder = run_dirs[0] if run_dirs[0].is_dir() else run_dirs[0].parent
    name = "comparison.html" if len(run_dirs) > 1 else "report.html"
    page = folder / name if out is None else out / name if out.is_dir() else out
    # This also keeps a mistyped --out from overwriting a log.
    if page.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter("the page's name must end in .html", param_hint="--out")

    from kernel_env_cli.summary_output import print_runs
    from trainer.export.folder import export_kernels
    from trainer.report.notices import notices
    from trainer.report.page import write_page
    from trainer.report.run import load_runs

    comparison = load_runs(run_dirs, trained_on or ())
    write_page(comparison, page)
    print_runs(comparison.named_summaries, notices(comparison))
    print(f"Wrote {page}")
    if not export:
        return
    exported = export_kernels((each for run in comparison.runs for each in run.best_kernels.values()), export)
    print(f"Kernels exported to {export}: {len(exported.written):,}")
    for refusal in exported.refusals:
        print(refusal, file=sys.stderr)
    if exported.refusals:
        raise typer.Exit(_EXIT_NOT_ALL_EXPORTED)
