"""Plots where a verdict's time goes, from what throughput or latency wrote.

python -m benchmarks.plot_timings verdicts.jsonl timings.png
"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from benchmarks.common import read_results

PHASES = {"record_s": "recording (CPU)", "compile_s": "compiling (CPU)", "run_s": "holding the GPU"}


def main(results: Path, picture: Path) -> None:
    groups = defaultdict(list)
    for row in read_results(results):
        if row["stage"]:
            tuned = ", autotuned" if any(entry["config"] for entry in row["profile"]) else ""
            groups[row["stage"] + tuned].append(row["timings"])
    figure = Figure(figsize=(8, 0.8 + 0.5 * len(groups)), layout="constrained")
    axes = figure.subplots()
    names = sorted(groups, key=lambda name: fmean(timings["total_s"] for timings in groups[name]))
    left = [0.0] * len(names)
    for phase, label in PHASES.items():
        widths = [fmean(timings[phase] for timings in groups[name]) for name in names]
        axes.barh([f"{name} ({len(groups[name])})" for name in names], widths, left=left, label=label)
        left = [start + width for start, width in zip(left, widths, strict=True)]
    axes.set_xlabel("mean seconds a verdict")
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
