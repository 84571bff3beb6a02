"""`kernel-env evaluate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from kernel_env.service_options import EVALUATOR_FLAGS, JUDGING_FLAGS, ServiceOptions
from kernel_env_cli.failures import EXIT_INTERRUPTED
from kernel_env_cli.services import with_service_flags


@with_service_flags(*JUDGING_FLAGS, "protocol", *EVALUATOR_FLAGS)
def evaluate(
    services: ServiceOptions,
    task: Annotated[str | None, Argument(metavar="TASK", help="A task's id, or its file.")] = None,
    candidate: Annotated[
        str | None,
        Argument(metavar="CANDIDATE.py", help="A module that defines ModelNew; - reads it from stdin."),
    ] = None,
    batch: Annotated[
        Path | None,
        Option(
            metavar="FILE", help='JSON Lines of {"task": ..., "candidate": ...}, each a path or the source.'
        ),
    ] = None,
    compile_only: Annotated[bool, Option("--compile-only", help="Stop once the kernels compile.")] = False,
    skip_audit: Annotated[
        bool, Option("--skip-audit", help="Give a verdict even on a task where it would mean nothing.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print one object a line, in input order.")] = False,
    seed: Annotated[
        int | None,
        Option(min=0, max=2**64 - 1, metavar="N", help="Rerun the trials of the verdict with this seed."),
    ] = None,
) -> None:
    """Judge a Triton kernel, or a batch of them.

    A task that the audit finds unable to tell right kernels from wrong ones gets no verdict.

    Exits with 2 if something got no verdict, with 1 if a single candidate failed, and otherwise with 0.
    """
    if (task is not None) if batch else (candidate is None):
        raise typer.BadParameter("give either TASK and CANDIDATE.py, or --batch FILE")

    from kernel_env.batches import Submission
    from kernel_env.logs import configure_logging
    from kernel_env.v1.evaluator_pb2 import EvaluateRequest
    from kernel_env_cli.evaluate.run import Settings, evaluate_batch, evaluate_one
    from kernel_env_cli.evaluators import request_template
    from kernel_env_cli.lifetime import run_until_stopped

    configure_logging("warning", as_json=False)
    template = request_template(services)
    if template.kernelbench and compile_only:
        raise typer.BadParameter("--protocol needs the kernels to run: leave out --compile-only")
    template.MergeFrom(EvaluateRequest(compile_only=compile_only, seed=seed))
    settings = Settings(services, template, audit=not (skip_audit or compile_only), as_json=as_json)
    one = Submission(task or "", candidate or "")
    status = run_until_stopped(evaluate_batch(batch, settings) if batch else evaluate_one(one, settings))
    raise typer.Exit(EXIT_INTERRUPTED if status is None else status)
