"""The `kernel-env` command. Each subcommand imports what is slow only once it runs."""

import os
from typing import Annotated

import typer

from kernel_env_cli.baseline import baseline
from kernel_env_cli.demo import demo
from kernel_env_cli.evaluate.command import evaluate
from kernel_env_cli.failures import OneLineErrors
from kernel_env_cli.kernelgym.command import kernelgym
from kernel_env_cli.mcp.command import mcp
from kernel_env_cli.openenv.command import openenv
from kernel_env_cli.optimize.command import optimize
from kernel_env_cli.report import report
from kernel_env_cli.serve.command import serve
from kernel_env_cli.tasks.command import app as tasks
from kernel_env_cli.train import train
from kernel_env_cli.verl.command import verl

app = typer.Typer(
    cls=OneLineErrors,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    # Plain help is quicker to draw, and brackets in it stay text.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("kernel-env"))
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Teach language models to write fast Triton kernels."""
    # gRPC's own notes on each closed connection would break up the logs.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")


app.command()(serve)
app.command()(demo)
app.command()(evaluate)
app.command()(optimize)
app.command()(baseline)
app.command()(report)
app.command()(train)
app.add_typer(tasks, name="tasks")
app.command()(openenv)
app.command()(kernelgym)
app.command()(verl)
app.command()(mcp)
