"""`kernel-env report`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


def report(
    run_dir: Annotated[
        Path, Argument(metavar="RUN_DIR", exists=True, help="A baseline or training run, or one of its logs.")
    ],
    other: Annotated[
        Path | None, Argument(metavar="[OTHER_RUN_DIR]", exists=True, help="A second run, to compare with.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE.html", help="[default: report.html, or comparison.html, in RUN_DIR]"),
    ] = None,
    export: Annotated[
        Path | None,
        Option(metavar="DIR", file_okay=False, help="Also write each task's best kernel there, as Python."),
    ] = None,
) -> None:
    """Write one self-contained HTML page about a run, or about two."""
    folder = run_dir if run_dir.is_dir() else run_dir.parent
    name = "comparison.html" if other else "report.html"
    page = folder / name if out is None else out / name if out.is_dir() else out
    # This also keeps a slip from overwriting a log.
    if page.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter("the page's name must end in .html", param_hint="--out")

    from kernel_env_cli.summary_output import print_runs
    from trainer.report.kernels import export_kernels
    from trainer.report.page import write_page
    from trainer.report.run import load_runs

    runs = load_runs([run_dir, other] if other else [run_dir])
    write_page(runs, page)
    print_runs([run.summary for run in runs], [run.name for run in runs])
    print(f"Wrote {page}")
    if export:
        exported = export_kernels((kernel for run in runs for kernel in run.best_kernels.values()), export)
        print(f"Kernels exported to {export}: {exported:,}")
