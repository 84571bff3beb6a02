"""The figures of a set of episodes. Imports no torch."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean, median

from kernel_env.v1.verdict_pb2 import STAGE_COMPILE, Stage
from kernel_env.verdicts import stage_name
from trainer.run.episodes import Episode

# From the earliest failure to the full success.
STAGE_RANK = {stage_name(stage): stage for stage in Stage.values()}
FAST_P_THRESHOLDS = (0.0, 0.5, 0.8, 1.0, 1.5, 2.0)


@dataclass(frozen=True)
class Summary:
    """Episodes with an `error` count in `errors` and nowhere else. What nothing measured is None."""

    episodes: int
    errors: int
    tasks: int
    # Episodes with a turn that got past `format` and `compile`.
    compile_pct: float | None
    correct_pct: float | None
    correct_turn1_pct: float | None
    # Tasks that at least one episode solved.
    tasks_solved_pct: float | None
    # Episodes with a reply that the token limit cut off.
    truncated_pct: float | None
    # Of each correct episode's best.
    median_speedup: float | None
    # Of each episode's summed rewards.
    mean_reward: float | None
    # The same, discounted as training does by default.
    mean_return: float | None
    mean_turns: float | None
    stage_hist_furthest: dict[str, int]
    # From a threshold, such as "1.5", to a share from 0 to 1.
    fast_p: dict[str, float]

    def metrics(self, prefix: str) -> dict[str, float]:
        """The measured figures as flat numbers for a logger, such as `kernel/correct_pct`."""
        figures = {name: value for name, value in asdict(self).items() if isinstance(value, int | float)}
        figures |= {f"fast_{p}": share for p, share in self.fast_p.items()}
        return {f"{prefix}/{name}": float(value) for name, value in figures.items()}


def summarize(episodes: Iterable[Episode]) -> Summary:
    played = list(episodes)
    scored = [episode for episode in played if episode.error is None]
    stages = [furthest_stage(episode) for episode in scored]
    reached = Counter(stage for stage in stages if stage)
    compiled = [stage is not None and STAGE_RANK[stage] > STAGE_COMPILE for stage in stages]
    speedups = [speedup for episode in scored if (speedup := episode.best_speedup) is not None]
    tasks = {episode.task_id for episode in scored}
    solved = {episode.task_id for episode in scored if episode.correct}
    # With correct kernels and no time for any, as without a GPU, a fast_p of 0 would be invented.
    has_fast_p = bool(reached) and bool(speedups or not solved)
    shares = fast_p(scored, FAST_P_THRESHOLDS) if has_fast_p else []
    return Summary(
        episodes=len(scored),
        errors=len(played) - len(scored),
        tasks=len(tasks),
        compile_pct=_percent(compiled) if reached else None,
        correct_pct=_percent([episode.correct for episode in scored]),
        correct_turn1_pct=_percent([bool(e.turns) and e.turns[0].correct for e in scored]),
        tasks_solved_pct=_percent([task in solved for task in tasks]),
        truncated_pct=_percent([any(turn.truncated for turn in e.turns) for e in scored]),
        median_speedup=median(speedups) if speedups else None,
        mean_reward=fmean(sum(episode.rewards) for episode in scored) if scored else None,
        mean_return=fmean(episode.discounted_return for episode in scored) if scored else None,
        mean_turns=fmean(len(episode.turns) for episode in scored) if scored else None,
        stage_hist_furthest={stage: reached[stage] for stage in reversed(STAGE_RANK) if stage in reached},
        fast_p={f"{p:g}": share for p, share in zip(FAST_P_THRESHOLDS, shares, strict=False)},
    )


def furthest_stage(episode: Episode) -> str | None:
    """None in an environment without stages."""
    return max((turn.stage for turn in episode.turns if turn.stage), key=STAGE_RANK.__getitem__, default=None)


def fast_p(scored: Sequence[Episode], thresholds: Iterable[float]) -> list[float]:
    """KernelBench's fast_p: for each p, the share that is correct and more than p times as fast."""
    speedups = [episode.best_speedup or 0.0 for episode in scored if episode.correct]
    return [sum(p == 0 or speedup > p for speedup in speedups) / len(scored) for p in thresholds]


def _percent(flags: Sequence[bool]) -> float | None:
    return 100 * sum(flags) / len(flags) if flags else None
