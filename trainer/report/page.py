"""Writes the page. It loads nothing, and runs no script but its own."""

import hashlib
from base64 import b64encode
from collections import Counter, defaultdict
from importlib.resources import files
from pathlib import Path
from statistics import fmean

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from trainer.report import charts, line_chart, overview, tables
from trainer.report.kernelbench import kernelbench_tables
from trainer.report.kernels import file_names
from trainer.report.notices import notices
from trainer.report.run import Comparison, Run
from trainer.run.episodes import Episode

_SCRIPTS = (
    "dom.js",
    "address.js",
    "diff.js",
    "code.js",
    "transcript.js",
    "episodes.js",
    "tasks.js",
    "start.js",
)


def write_page(comparison: Comparison, path: Path) -> None:
    """A report on one run, or a comparison of several."""
    runs, named = comparison.runs, comparison.named_summaries
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters["base64"] = lambda data: Markup(b64encode(data).decode())
    templates.filters["count"] = overview.count
    templates.globals["frame"] = line_chart
    script = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    bars = [charts.outcome_bars(run) for run in runs]
    seen = {outcome for run_bars in bars for bar in run_bars for outcome in bar.counts}
    page = templates.get_template("page.html").stream(
        runs=runs,
        notices=list(notices(comparison)),
        figures=overview.figures([run.summary for run in runs], comparable=comparison.comparable),
        kernelbench_tables=kernelbench_tables(named),
        level_table=tables.level_table(named),
        pass_table=tables.pass_table(named),
        turn_table=tables.turn_table(named),
        stage_table=tables.stage_table(named),
        fast_p_table=tables.fast_p_table(named),
        step_charts=charts.step_charts(runs),
        turn_charts=charts.turn_charts(runs),
        fast_p_chart=charts.fast_p_chart(runs),
        bars=bars,
        legend=[outcome for outcome in charts.OUTCOMES if outcome in seen],
        has_stages=any(run.summary.stage_hist_furthest for run in runs),
        index=_index(runs),
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=hashlib.sha256(script.encode()).digest(),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        page.dump(file, encoding="utf-8", errors="replace")


def _asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _index(runs: list[Run]) -> dict[str, object]:
    """What the page's lists need. The episodes' text stays compressed until one is opened."""
    results = [_task_results(run) for run in runs]
    tasks = sorted({task for result in results for task in result})
    names = file_names({task for run in runs for task in run.best_kernels})
    keys = iter(_link_keys(runs))
    return {
        "runs": [
            {
                "name": run.name,
                "chunkStarts": [first for first, _ in run.chunks],
                "episodes": [_episode_row(episode, next(keys)) for episode in run.episodes],
            }
            for run in runs
        ],
        "tasks": [
            {"task": task, "file": names.get(task), "results": [result.get(task) for result in results]}
            for task in tasks
        ],
    }


def _link_keys(runs: list[Run]) -> list[str]:
    """What a link calls each episode: its id, which a resumed run keeps. A repeated id gets a number too."""
    seen: Counter[str] = Counter()
    keys = []
    for name in (episode.episode_id for run in runs for episode in run.episodes):
        seen[name] += 1
        keys.append(name if name and seen[name] == 1 else f"{name}~{seen[name]}")
    return keys


def _episode_row(episode: Episode, key: str) -> dict[str, object]:
    return {
        "key": key,
        "task": episode.task_id,
        "step": episode.step,
        "outcomes": charts.outcomes(episode),
        "reward": round(sum(episode.rewards), 4),
        "speedup": episode.best_speedup,
        "status": "error" if episode.error is not None else "correct" if episode.correct else "incorrect",
    }


def _task_results(run: Run) -> dict[str, dict[str, object]]:
    positions: defaultdict[str, list[int]] = defaultdict(list)
    for position, episode in enumerate(run.episodes):
        positions[episode.task_id].append(position)
    results: dict[str, dict[str, object]] = {}
    for task, played in positions.items():
        scored = [position for position in played if run.episodes[position].error is None]
        rewards = {position: sum(run.episodes[position].rewards) for position in scored}
        kernel = run.best_kernels.get(task)
        results[task] = {
            "episodes": len(scored),
            "correct": sum(run.episodes[position].correct for position in scored),
            "reward": round(fmean(rewards.values()), 4) if rewards else None,
            "best": kernel.position if kernel else max(rewards, key=rewards.__getitem__, default=played[0]),
            "turn": kernel and kernel.turn_number,
            "speedup": kernel and kernel.speedup,
            "suspicious": kernel and kernel.suspicious,
            "fromError": kernel and kernel.episode_has_error,
        }
    return results
