"""The figures of a set of episodes. Imports no torch."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, geometric_mean, median

from kernel_env.v1.verdict_pb2 import STAGE_COMPILE
from trainer.run import statistics
from trainer.run.episodes import STAGE_RANK, Episode, LoggedTurn, Usage
from trainer.run.judge import Judge, backend_of
from trainer.run.kernelbench import SideBySide, side_by_side
from trainer.run.statistics import ByTask, Interval, beats

FAST_P_THRESHOLDS = (0.0, 0.5, 0.8, 1.0, 1.2, 1.5, 2.0, 3.0)


@dataclass(frozen=True)
class TurnSummary:
    """The figures of one turn number, such as all second turns."""

    # From 1.
    turn: int
    # Episodes that played this turn. The next four figures are of these alone.
    episodes: int
    correct_pct: float
    mean_reward: float
    stage_hist: dict[str, int]
    # Summed over the turns.
    usage: Usage | None
    # The rest are of all episodes, as if each had ended after this turn.
    solved_pct: float
    geomean_speedup: float | None
    fast_1: float | None


@dataclass(frozen=True)
class Summary:
    """Episodes with an `error` count in `errors` and nowhere else. What nothing measured is None."""

    episodes: int
    errors: int
    # Episodes that a run was asked for, but stopped before playing.
    unplayed: int
    # No errors and nothing unplayed. Otherwise the figures may be too high or too low.
    complete: bool
    tasks: int
    # Scored tasks that the model is known to have been trained on.
    trained_tasks: int
    # What judged the kernels: usually one, and none in other environments.
    judges: list[Judge]
    # Episodes with a turn that got past `format` and `compile`.
    compile_pct: float | None
    correct_pct: float | None
    correct_turn1_pct: float | None
    # Tasks that at least one episode solved.
    tasks_solved_pct: float | None
    # Episodes with a reply that the token limit cut off.
    truncated_pct: float | None
    # Episodes that ended early because the model's window was full.
    out_of_context_pct: float | None
    # Both are of each correct episode's best speedup.
    median_speedup: float | None
    geomean_speedup: float | None
    # Of each episode's summed rewards.
    mean_reward: float | None
    # The same, discounted as training does by default.
    mean_return: float | None
    mean_turns: float | None
    # Episodes by the furthest stage that they reached, and turns by their stage.
    stage_hist_furthest: dict[str, int]
    stage_hist_turns: dict[str, int]
    # From a threshold, such as "1.5", to a share from 0 to 1.
    fast_p: dict[str, float]
    # From k, such as "4", to a share from 0 to 1.
    pass_at_k: dict[str, float]
    # 95% confidence intervals, under the names that `numbers` gives.
    intervals: dict[str, Interval]
    # Summed over the turns.
    usage: Usage | None
    by_turn: list[TurnSummary]
    # By difficulty, such as "level1" or "easy".
    by_level: dict[str, "Summary"]
    # Under `--protocol kernelbench`. Here alone, episodes with an error count too.
    kernelbench: SideBySide | None = None

    @property
    def unsettled(self) -> int:
        """Episodes that a resumed run would play."""
        return self.kernelbench.missing if self.kernelbench else self.errors + self.unplayed

    def numbers(self) -> dict[str, float]:
        """The measured figures under flat names, such as `correct_pct`, `fast_1.5` and `pass_at_4`."""
        plain = {name: value for name, value in vars(self).items() if type(value) in (int, float)}
        return (
            plain
            | {f"fast_{p}": share for p, share in self.fast_p.items()}
            | {f"pass_at_{k}": share for k, share in self.pass_at_k.items()}
        )

    def metrics(self, prefix: str) -> dict[str, float]:
        """The figures for a training log, such as `kernel/correct_pct`."""
        kept = self.numbers().items()
        return {f"{prefix}/{name}": float(n) for name, n in kept if name not in ("unplayed", "trained_tasks")}


def summarize(episodes: Iterable[Episode], *, unplayed: int = 0) -> Summary:
    """Sums up episodes. `unplayed` is how many more there should have been."""
    played = list(episodes)
    levels = _grouped(played, lambda episode: episode.level)
    # An episode that was never played has no level in the log, so any level may lack it.
    by_level = {
        name: replace(summary := _summarize(group, 0), complete=summary.complete and not unplayed)
        for name, group in sorted(levels.items())
        if name
    }
    return replace(
        _summarize(played, unplayed), by_level=by_level, kernelbench=side_by_side(played, unplayed)
    )


def furthest_stage(episode: Episode) -> str | None:
    """None in an environment without stages."""
    return max((turn.stage for turn in episode.turns if turn.stage), key=STAGE_RANK.__getitem__, default=None)


def fast_p(scored: Sequence[Episode], thresholds: Iterable[float]) -> list[float]:
    """KernelBench's fast_p: for each p, the share that is correct and more than p times as fast."""
    speedups = [episode.best_speedup or 0.0 for episode in scored if episode.correct]
    return [sum(beats(speedup, p) for speedup in speedups) / len(scored) for p in thresholds]


def _summarize(played: list[Episode], unplayed: int) -> Summary:
    scored = [episode for episode in played if episode.error is None]
    tasks = list(_grouped(scored, lambda episode: episode.task_id).values())
    turns = [turn for episode in scored for turn in episode.turns]
    judges = _judges(played)
    intervals: dict[str, Interval | None] = {}

    def by_task[T](value: Callable[[Episode], T]) -> list[list[T]]:
        return [[value(episode) for episode in task] for task in tasks]

    def share(
        name: str, scores: ByTask[float], scale: int = 100, trials: float | None = None
    ) -> float | None:
        if not scores:
            return None
        low, high = statistics.share_interval(scores, trials)
        intervals[name] = scale * low, scale * high
        return scale * sum(map(sum, scores)) / sum(map(len, scores))

    def mean(name: str, values: ByTask[float]) -> float | None:
        intervals[name] = statistics.mean_interval(values)
        return fmean(value for task in values for value in task) if values else None

    correct = by_task(lambda episode: episode.correct)
    best = by_task(lambda episode: episode.best_speedup)
    timed = [speedups for task in best if (speedups := [speedup for speedup in task if speedup])]
    every_speedup = [speedup for task in timed for speedup in task]
    intervals["median_speedup"] = statistics.median_interval(timed)
    if logs := statistics.mean_interval([list(map(math.log, task)) for task in timed]):
        intervals["geomean_speedup"] = math.exp(logs[0]), math.exp(logs[1])

    has_stages = bool(scored) and (bool(judges) or any(turn.stage for turn in turns))
    # With correct kernels and no time for any, as without a GPU, a fast_p of 0 would be invented.
    has_fast_p = has_stages and (bool(timed) or not any(map(any, correct)))
    fast = {}
    for p in FAST_P_THRESHOLDS if has_fast_p else ():
        flags = [
            [right and beats(speedup or 0.0, p) for right, speedup in zip(*task, strict=True)]
            for task in zip(correct, best, strict=True)
        ]
        fast[f"{p:g}"] = share(f"fast_{p:g}", flags, scale=1) or 0.0
    passes = {
        str(k): share(f"pass_at_{k}", [[chance] for chance in chances], 1, trials=len(scored) / k) or 0.0
        for k, chances in statistics.pass_at_k(correct).items()
    }
    return Summary(
        episodes=len(scored),
        errors=len(played) - len(scored),
        unplayed=unplayed,
        complete=len(played) == len(scored) and not unplayed,
        tasks=len(tasks),
        trained_tasks=sum(any(episode.trained_on for episode in task) for task in tasks),
        judges=judges,
        compile_pct=share("compile_pct", by_task(_compiled)) if has_stages else None,
        correct_pct=share("correct_pct", correct),
        correct_turn1_pct=share("correct_turn1_pct", by_task(lambda e: bool(e.turns) and e.turns[0].correct)),
        tasks_solved_pct=share("tasks_solved_pct", [[any(task)] for task in correct]),
        truncated_pct=share("truncated_pct", by_task(lambda e: any(turn.truncated for turn in e.turns))),
        out_of_context_pct=share("out_of_context_pct", by_task(lambda episode: episode.out_of_context)),
        median_speedup=median(every_speedup) if timed else None,
        geomean_speedup=geometric_mean(every_speedup) if timed else None,
        mean_reward=mean("mean_reward", by_task(lambda episode: sum(episode.rewards))),
        mean_return=mean("mean_return", by_task(lambda episode: episode.discounted_return)),
        mean_turns=mean("mean_turns", by_task(lambda episode: len(episode.turns))),
        stage_hist_furthest=_stage_hist(map(furthest_stage, scored)),
        stage_hist_turns=_stage_hist(turn.stage for turn in turns),
        fast_p=fast,
        pass_at_k=passes,
        intervals={name: interval for name, interval in intervals.items() if interval},
        usage=Usage.total(turn.usage for turn in turns),
        by_turn=_by_turn(scored, has_fast_p),
        by_level={},
    )


def _by_turn(scored: list[Episode], has_fast_p: bool) -> list[TurnSummary]:
    # For each turn number, the turns that were played, under their episode's place in `scored`.
    columns: defaultdict[int, dict[int, LoggedTurn]] = defaultdict(dict)
    for place, episode in enumerate(scored):
        for number, turn in enumerate(episode.turns, 1):
            columns[number][place] = turn
    # The best speedup so far of each solved episode; 0 if it was not timed.
    solved: dict[int, float] = {}
    summaries = []
    for number, column in columns.items():
        for place, turn in column.items():
            if turn.correct:
                solved[place] = max(solved.get(place, 0.0), turn.speedup or 0.0)
        turns, speedups = column.values(), [speedup for speedup in solved.values() if speedup]
        summaries.append(
            TurnSummary(
                turn=number,
                episodes=len(turns),
                correct_pct=100 * sum(turn.correct for turn in turns) / len(turns),
                mean_reward=fmean(turn.reward for turn in turns),
                stage_hist=_stage_hist(turn.stage for turn in turns),
                usage=Usage.total(turn.usage for turn in turns),
                solved_pct=100 * len(solved) / len(scored),
                geomean_speedup=geometric_mean(speedups) if speedups else None,
                fast_1=sum(beats(each, 1) for each in speedups) / len(scored) if has_fast_p else None,
            )
        )
    return summaries


def _judges(episodes: list[Episode]) -> list[Judge]:
    """An episode that records no judge still shows the back end in its verdicts."""
    recorded = dict.fromkeys(episode.judge for episode in episodes if episode.judge)
    shown = {backend_of(turn.gpu_id) for episode in episodes if not episode.judge for turn in episode.turns}
    return [*recorded, *map(Judge, sorted(shown - {""}))]


def _compiled(episode: Episode) -> bool:
    return (stage := furthest_stage(episode)) is not None and STAGE_RANK[stage] > STAGE_COMPILE


def _stage_hist(stages: Iterable[str | None]) -> dict[str, int]:
    counts = Counter(stages)
    return {stage: counts[stage] for stage in reversed(STAGE_RANK) if stage in counts}


def _grouped(episodes: list[Episode], key: Callable[[Episode], str]) -> dict[str, list[Episode]]:
    groups = defaultdict(list)
    for episode in episodes:
        groups[key(episode)].append(episode)
    return groups
