"""`kernel-env baseline`."""

import shlex
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from kernel_env.service_options import ENV_FLAGS, ServiceOptions
from kernel_env_cli import endpoint_flags as endpoint
from kernel_env_cli.failures import EXIT_ERROR, EXIT_INTERRUPTED
from kernel_env_cli.services import EnvAddress, with_service_flags
from kernel_env_cli.task_flags import DifficultyNames, Levels, Match, SplitName, TaskIds, chosen_difficulty

if TYPE_CHECKING:
    from trainer.scoring.model import Model
    from trainer.scoring.run import ScoringRun
    from trainer.summary import Summary

_EXIT_INCOMPLETE = 1
# A local model holds all the episodes under way in one batch, so it gets fewer.
_ENDPOINT_CONCURRENCY, _LOCAL_CONCURRENCY = 32, 8


@with_service_flags(*ENV_FLAGS, "protocol")
def baseline(
    services: ServiceOptions,
    model: Annotated[
        str, Option(metavar="NAME", help="The endpoint's model; with no --base-url, a hub name or a folder.")
    ],
    out: Annotated[
        Path,
        Option(metavar="DIR", file_okay=False, help="The run's folder. An earlier run in it is resumed."),
    ],
    environment: Annotated[str, Option(metavar="kernel|sql|countdown", help="Or module:Class.")] = "kernel",
    base_url: Annotated[str | None, endpoint.BASE_URL] = None,
    episodes: Annotated[
        int | None, Option(min=1, metavar="N", help="Episodes in all. [default: --samples of each task]")
    ] = None,
    max_turns: Annotated[int | None, Option(min=1, metavar="N", help="[default: the environment's]")] = None,
    samples: Annotated[int, Option(min=1, metavar="N", help="Episodes a task.")] = 1,
    task: TaskIds = None,
    level: Levels = None,
    difficulty: DifficultyNames = None,
    split: SplitName = "",
    match: Match = "",
    seed: Annotated[int, Option(metavar="N", help="Decides the order of the tasks.")] = 0,
    temperature: endpoint.Temperature = None,
    max_tokens: endpoint.MaxTokens = None,
    extra_body: endpoint.ExtraBody = None,
    concurrency: Annotated[
        int | None,
        Option(min=1, max=4096, metavar="N", help="Episodes at once. [default: 32; 8 for a local model]"),
    ] = None,
    requests_per_minute: endpoint.RequestsPerMinute = None,
    retries: endpoint.Retries = endpoint.RETRIES,
    timeout: endpoint.Timeout = endpoint.TIMEOUT_S,
    api_key_env: endpoint.ApiKeyEnv = None,
    normal_finish: endpoint.NormalFinish = None,
    env: EnvAddress = None,
) -> None:
    """Play episodes with a model, and write them to DIR/episodes.jsonl.

    Exits with 0 if every episode was scored, with 1 if only some were, and with 2 if none was or the run
    could not finish.
    """
    if task and (split or difficulty or level or match):
        raise typer.BadParameter("give either --task, or --split, --level, --difficulty and --match")

    from env_service.options import MAX_TURNS
    from kernel_env.local import env_address, local_services
    from kernel_env_cli.baseline_inputs import reward_inputs
    from kernel_env_cli.evaluators import wants_kernelbench
    from kernel_env_cli.summary_output import print_runs
    from trainer.report.notices import summary_notices
    from trainer.run.episodes import environment_key
    from trainer.scoring.run import open_run
    from trainer.scoring.settings import Settings

    if (max_turns or 0) > MAX_TURNS:
        raise typer.BadParameter(f"the limit is {MAX_TURNS}", param_hint="--max-turns")
    if wants_kernelbench(services) and ((max_turns or 1) > 1 or environment_key(environment) != "kernel"):
        message = "it allows one attempt at a kernel: leave out --max-turns and --environment"
        raise typer.BadParameter(message, param_hint="--protocol")
    settings = Settings(
        model=model,
        environment=environment_key(environment),
        task_ids=tuple(task or ()),
        split=split.lower() or None,
        difficulty=chosen_difficulty(level, difficulty),
        match=match,
        samples=samples,
        seed=seed,
        max_turns=max_turns,
        temperature=temperature,
        max_tokens=max_tokens,
        extra_body=endpoint.json_object(extra_body),
        normal_finish=endpoint.finish_reasons(normal_finish),
    )
    player: Model
    if base_url is None:
        from trainer.scoring.local import BatchedModel

        player, workers = BatchedModel(settings), concurrency or _LOCAL_CONCURRENCY
    else:
        from trainer.scoring.connection import Connection
        from trainer.scoring.endpoint import EndpointModel

        key = endpoint.api_key(base_url, api_key_env)
        player = EndpointModel(Connection(base_url, key, retries, timeout, requests_per_minute), settings)
        workers = concurrency or _ENDPOINT_CONCURRENCY

    services = replace(services, environment=settings.environment)
    with ExitStack() as stack:
        if env:
            address, process = stack.enter_context(env_address(env, services)), None
        else:
            started = stack.enter_context(local_services(services))
            address, process = started.env, started.process
            settings = replace(settings, reward_inputs=reward_inputs(services))
        run = stack.enter_context(open_run(address, settings, out, episodes, process))
        summary = _play(run, player, workers) if run.remaining else run.summary()
    if summary is None:
        print("Stopped. Finished episodes are kept, and the same command resumes.", file=sys.stderr)
        raise typer.Exit(EXIT_INTERRUPTED)
    print_runs([(model, summary)], summary_notices(summary))
    if summary.unsettled:
        print("The same command plays the episodes with errors again.", file=sys.stderr)
    if summary.unsettled == summary.episodes + summary.errors + summary.unplayed:
        raise typer.Exit(EXIT_ERROR)
    print(f"See it with: kernel-env report {shlex.quote(str(out))}")
    if summary.unsettled:
        raise typer.Exit(_EXIT_INCOMPLETE)


def _play(run: "ScoringRun", model: "Model", concurrency: int) -> "Summary | None":
    from kernel_env_cli.lifetime import run_until_stopped
    from kernel_env_cli.summary_output import watch_episodes

    if run.played:
        print(f"Resuming. Episodes kept: {len(run.played):,}; left: {run.remaining:,}.", file=sys.stderr)
    model.load()
    with watch_episodes(run.remaining) as tell:
        return run_until_stopped(run.play(model, concurrency, tell))
