"""Runs `kernel-env optimize`: the audit, the search, the final verdicts and the export."""

import asyncio
import shlex
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_env.env_client import AsyncEnvClient
from kernel_env.errors import SetupError
from kernel_env.evaluator import Evaluator
from kernel_env.evaluator_client import AsyncEvaluatorClient
from kernel_env.local import LocalServices
from kernel_env.v1.evaluator_pb2 import DescribeTaskRequest, EvaluateRequest
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.v1.verdict_pb2 import Verdict
from kernel_env.verdicts import stage_name
from kernel_env_cli.evaluate.flaws import timing_note, why_no_verdict
from kernel_env_cli.evaluate.output import printable
from kernel_env_cli.evaluate.verdict_requests import VerdictRequests
from kernel_env_cli.failures import EXIT_ERROR
from kernel_env_cli.optimize.final import Final, Finalist
from trainer.episode_log import SCORING_LOG
from trainer.export.folder import export_kernels
from trainer.optimize.folder import claim, write_result
from trainer.optimize.search import Search
from trainer.report.kernels import BestKernel
from trainer.run.episodes import Episode
from trainer.run.judge import Judge
from trainer.scoring.model import Model
from trainer.scoring.run import play_into_log
from trainer.scoring.settings import Settings

_EXIT_NO_GAIN = 1


@dataclass(frozen=True)
class Optimization:
    """One call of the command. A budget of None is no limit."""

    services: LocalServices
    task: KernelTask
    model: Model
    settings: Settings
    out: Path
    lines: int
    turns: int | None
    minutes: float | None

    async def run(self) -> int:
        """Gives the command's exit status."""
        async with AsyncEnvClient(self.services.env) as env:
            described = await env.describe_environment()
        judge = Judge.of(described) or Judge()
        async with AsyncEvaluatorClient(self.services.evaluator) as evaluator:
            await self._audit(evaluator)
            with claim(self.out, self.task, judge, self.lines) as search:
                _tell(f"Optimizing {self.task.id}, judged by {judge}.")
                if search.turns:
                    _tell(f"Resuming after {search.turns:,} turns. {_standing(search)}")
                await self._search(search, judge)
                template = EvaluateRequest(
                    task=self.task, policy=described.policy, required_backend=described.evaluator.backend
                )
                return self._finish(search, await self._winner(search, evaluator, template))

    async def _audit(self, evaluator: Evaluator) -> None:
        """Before any request is paid for."""
        found = await evaluator.describe_task(DescribeTaskRequest(task=self.task, skip_native_timing=True))
        if not found.runnable:
            raise SetupError(f"task {self.task.id} can't run: {found.reason}")
        if refusal := why_no_verdict(self.task.id, found.audit.findings):
            raise SetupError(refusal)
        if note := timing_note(found.audit.findings):
            _tell(f"Note: {note}.")

    async def _search(self, search: Search, judge: Judge) -> None:
        if search.is_settled or (self.turns is not None and search.turns >= self.turns):
            return
        started = time.monotonic()

        def note(episode: Episode) -> None:
            search.note(episode)
            minutes, seconds = divmod(int(time.monotonic() - started), 60)
            turn = f"turn {search.turns:,}" + (f" of {self.turns:,}" if self.turns else "")
            _tell(f"[{minutes}:{seconds:02}] {_outcome(episode, turn)}. {_standing(search)}")

        with suppress(TimeoutError):
            async with asyncio.timeout(self.minutes and 60 * self.minutes):
                await play_into_log(
                    self.services.env,
                    self.services.process,
                    self.model,
                    self.settings,
                    planned=search.planned(self.task.id, self.turns),
                    concurrency=self.lines,
                    log_path=self.out / SCORING_LOG,
                    on_episode=note,
                    label=lambda episode: search.going_on(replace(episode, judge=judge)),
                )

    async def _winner(
        self, search: Search, evaluator: Evaluator, template: EvaluateRequest
    ) -> Finalist | None:
        def reject(attempt: Episode, verdict: Verdict) -> None:
            # Kept at once, so that a resumed search does not give the kernel another chance.
            search.rejected.add(attempt.turns[0].code_sha)
            write_result(self.out, search, None)
            _tell(f"Dropped a kernel that passed once, and now fails at {stage_name(verdict.stage)}.")

        if search.best:
            _tell("Judging the fastest kernels again, on fresh seeds.")
        return await Final(VerdictRequests(evaluator, audit=False), template, reject).winner(search.ranked())

    def _finish(self, search: Search, winner: Finalist | None) -> int:
        if winner is None:
            write_result(self.out, search, None)
            if search.errors and not search.turns:
                raise SetupError("every attempt met a fault, so none was judged")
            print(f"No correct kernel in {search.turns:,} turns. A larger budget goes on from here.")
            return _EXIT_NO_GAIN
        kernel = replace(
            next(BestKernel.candidates(self.out.resolve().name, 0, winner.attempt)),
            # The package is named after the task's file, wherever that lies.
            task_id=self.task.id.rpartition("/")[2],
            speedup=winner.speedup,
        )
        exported = export_kernels([kernel], self.out)
        write_result(self.out, search, _as_json(winner, exported.written))
        print(printable(_summary(winner)))
        for refusal in exported.refusals:
            _tell(refusal)
            return EXIT_ERROR
        [package] = exported.written
        print(f"Wrote {package}. A model wrote its kernel.py: read that, then test and time it with")
        print(f"  cd {shlex.quote(str(self.out))} && python -m {package.name}.test_kernel")
        return _EXIT_NO_GAIN if winner.speedup is not None and winner.speedup <= 1 else 0


def _outcome(episode: Episode, turn: str) -> str:
    if episode.error is not None:
        return f"not judged: {episode.error}"
    if not episode.turns:
        return f"{turn}: the prompt does not fit the model's window"
    return f"{turn}: {episode.turns[0].stage}" + (f", {x:.2f}x" if (x := episode.best_speedup) else "")


def _standing(search: Search) -> str:
    if search.best is None:
        return "Nothing is correct yet."
    return f"Best: {x:.2f}x." if (x := search.best.best_speedup) else "Best: correct, and not timed."


def _summary(winner: Finalist) -> str:
    passed = f"The winner passed {len(winner.verdicts)} more verdicts on fresh seeds."
    if winner.speedup is None:
        return f"{passed} Nothing was timed, and only the task's INTERPRETER_SIZES were judged."
    compiled = winner.against_compile
    lines = [
        f"{passed} Its speedup in GPU time:",
        f"  against eager PyTorch: {winner.speedup:.2f}x" + ", so keep the original" * (winner.speedup <= 1),
        "  against torch.compile: "
        + (f"not measured ({compiled})" if isinstance(compiled, str) else f"{compiled.speedup:.2f}x"),
    ]
    return "\n".join(lines)


def _as_json(winner: Finalist, packages: list[Path]) -> dict[str, object]:
    compiled = winner.against_compile
    return {
        "package": packages[0].name if packages else None,
        "code_sha": winner.attempt.turns[0].code_sha,
        "speedup": winner.speedup,
        "speedup_in_search": winner.attempt.best_speedup,
        "speedup_over_compile": None if isinstance(compiled, str) else compiled.speedup,
        # As text, since not every reader of JSON keeps 64 bits.
        "seeds": [str(verdict.seed) for verdict in winner.verdicts],
    }


def _tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)
