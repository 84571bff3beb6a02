"""What a reader must know before trusting the figures."""

from collections import Counter
from collections.abc import Iterator

from trainer.report.overview import count
from trainer.report.run import Comparison, Run
from trainer.run.kernelbench import SideBySide
from trainer.summary import Summary


def summary_notices(summary: Summary) -> Iterator[str]:
    """Those that a summary alone shows."""
    if summary.kernelbench:
        yield from _kernelbench_notices(summary.kernelbench)
    elif not summary.complete:
        yield _incomplete(summary)
    if summary.trained_tasks:
        yield (
            f"{summary.trained_tasks:,} of the {count(summary.tasks, 'scored task')} were trained on, so the "
            "figures overstate what the model does on new tasks. Score it with --split eval."
        )
    if any(judge.backend == "mock" for judge in summary.judges):
        yield "Verdicts came from the mock evaluator: those kernels never ran, and the speedups are made up."
    if untimed := summary.stage_hist_turns.get("checked"):
        yield f"{count(untimed, 'correct kernel')} ran without a GPU: untimed, and open to faking."
    if len(summary.judges) > 1:
        yield "Different evaluators or rules judged these episodes, and the figures mix their verdicts."
    if full := round((summary.out_of_context_pct or 0) * summary.episodes / 100):
        yield f"{count(full, 'episode')} did not fit the model's window, and scored only the turns that did."


def notices(comparison: Comparison) -> Iterator[str]:
    """All of them, for each run and then for the comparison."""
    runs = comparison.runs
    for run in runs:
        for text in (*summary_notices(run.summary), *_episode_notices(run)):
            yield f"{run.name}: {text}" if len(runs) > 1 else text
        if len(runs) > 1 and any(episode.step is not None for episode in run.episodes):
            yield (
                f"{run.name}: its figures come from training, so every one of these tasks was trained on. "
                "To compare models, score its weights with kernel-env baseline --split eval."
            )
    every = {episode.task_id for run in runs for episode in run.episodes}
    if not comparison.comparable:
        yield "The runs share no scored task, so their figures are of different tasks and can't be compared."
    elif len(runs) > 1 and comparison.shared != every:
        shared = f"{len(comparison.shared):,} of {count(len(every), 'task')}"
        yield f"Figures are of the {shared} that every run scored."
    if len({frozenset(run.summary.judges) for run in runs if run.summary.judges}) > 1:
        yield "The runs were not all judged alike, so a difference may come from the judge and not the model."
    if len({(judge.cast, judge.backward) for run in runs for judge in run.summary.judges}) > 1:
        yield "The tasks were not all run with the same --precision and --backward, so the work differs too."


def _incomplete(summary: Summary) -> str:
    unscored = summary.errors + summary.unplayed
    planned = summary.episodes + unscored
    causes = {"with an error": summary.errors, "not played": summary.unplayed}
    why = ", ".join(f"{number:,} {cause}" for cause, number in causes.items() if number)
    correct = (summary.correct_pct or 0) * summary.episodes
    return (
        f"Incomplete: {unscored:,} of {count(planned, 'episode')} have no score ({why}). With them, Correct "
        f"would be from {correct / planned:.1f}% to {(correct + 100 * unscored) / planned:.1f}%."
    )


def _kernelbench_notices(both: SideBySide) -> Iterator[str]:
    tables = "the KernelBench tables"
    if both.missing:
        yield (
            f"Incomplete: {both.missing:,} of {count(both.episodes, 'episode')} have no result. "
            f"They count as wrong in {tables}, which may be too low, and in no other figure."
        )
    if both.refused:
        yield (
            f"In {count(both.refused, 'episode')}, kernel-env can't tell right from wrong on the task. "
            f"Those count as wrong in its column of {tables}, and in no other figure."
        )


def _episode_notices(run: Run) -> Iterator[str]:
    if suspicious := sum(turn.suspicious for episode in run.episodes for turn in episode.turns):
        yield f"{count(suspicious, 'kernel')} marked suspicious: over 10x, or under the bandwidth floor."
    if errors := Counter(episode.error or "" for episode in run.episodes if not episode.is_settled):
        [(commonest, _)] = errors.most_common(1)
        faults = count(errors.total(), "episode")
        yield f"{faults} ended in a fault that was not the model's. Most often: {commonest[:200]}"
