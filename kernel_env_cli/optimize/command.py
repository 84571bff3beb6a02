"""The flags of `kernel-env optimize`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from kernel_env.service_options import EVALUATOR_FLAGS, TASK_MODE_FLAGS, TEMPLATE_FLAGS, ServiceOptions
from kernel_env_cli import endpoint_flags as endpoint
from kernel_env_cli.failures import EXIT_INTERRUPTED
from kernel_env_cli.services import with_service_flags

_DEFAULT_TURNS = 32


@with_service_flags(*EVALUATOR_FLAGS, *TEMPLATE_FLAGS, *TASK_MODE_FLAGS, "policy")
def optimize(
    services: ServiceOptions,
    task: Annotated[
        str,
        Argument(metavar="TASK", help="A file that defines Model, get_inputs and get_init_inputs, or an id."),
    ],
    base_url: Annotated[str, endpoint.BASE_URL],
    model: Annotated[str, Option(metavar="NAME", help="The endpoint's model.")],
    out: Annotated[
        Path,
        Option(metavar="DIR", file_okay=False, help="For the log and the export. A search in it is resumed."),
    ],
    lines: Annotated[int, Option(min=1, max=256, metavar="N", help="Lines of attempts at once.")] = 4,
    turns: Annotated[
        int | None,
        Option(
            min=0,
            metavar="N",
            help=f"Replies in all, with those already in DIR. [default: {_DEFAULT_TURNS}, unless --minutes]",
        ),
    ] = None,
    minutes: Annotated[
        float | None,
        Option(min=0.001, metavar="N", help="End the search this long after it starts or resumes."),
    ] = None,
    temperature: endpoint.Temperature = None,
    max_tokens: endpoint.MaxTokens = None,
    extra_body: endpoint.ExtraBody = None,
    requests_per_minute: endpoint.RequestsPerMinute = None,
    retries: endpoint.Retries = endpoint.RETRIES,
    timeout: endpoint.Timeout = endpoint.TIMEOUT_S,
    api_key_env: endpoint.ApiKeyEnv = None,
    normal_finish: endpoint.NormalFinish = None,
) -> None:
    """Have a model make one module faster, and export the best kernel as a package that is safe to ship.

    Exits with 1 if no kernel was correct, or if the best is no faster than eager PyTorch.
    """
    from kernel_env.local import local_services
    from kernel_env_cli.evaluate.submissions import Sources
    from kernel_env_cli.evaluators import task_mode
    from kernel_env_cli.lifetime import run_until_stopped
    from kernel_env_cli.optimize.run import Optimization
    from trainer.scoring.connection import Connection
    from trainer.scoring.endpoint import EndpointModel
    from trainer.scoring.settings import Settings

    settings = Settings(
        model=model,
        max_turns=1,
        temperature=temperature,
        max_tokens=max_tokens,
        extra_body=endpoint.json_object(extra_body),
        normal_finish=endpoint.finish_reasons(normal_finish),
    )
    key = endpoint.api_key(base_url, api_key_env)
    player = EndpointModel(Connection(base_url, key, retries, timeout, requests_per_minute), settings)
    chosen = Sources(services.task_paths).task(task)
    chosen.MergeFrom(task_mode(services))
    # An evaluator times `torch.compile` only on a task that it loaded itself.
    if (file := Path(task.strip()).expanduser()).is_file():
        services = replace(services, tasks=file)
    if turns is None and minutes is None:
        turns = _DEFAULT_TURNS
    with local_services(replace(services, environment="kernel")) as started:
        optimization = Optimization(started, chosen, player, settings, out, lines, turns, minutes)
        status = run_until_stopped(optimization.run())
    if status is None:
        print(
            "Stopped. The same command resumes, and with --turns 0 it exports the best so far.",
            file=sys.stderr,
        )
    raise typer.Exit(EXIT_INTERRUPTED if status is None else status)
