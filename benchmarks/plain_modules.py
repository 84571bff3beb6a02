"""Checks the evaluator's speedups: runs candidates as plain PyTorch modules under `do_bench`, with TF32 on.

    python -m benchmarks.plain_modules --candidates list.jsonl --verdicts verdicts.jsonl --out plain.jsonl

`--verdicts` is what throughput.py wrote for the list. This runs the candidates' Python unconfined, so give it
only candidates that you trust.
"""

import json
import runpy
import tempfile
from pathlib import Path

import torch
from triton.testing import do_bench

from benchmarks.common import Pair, parser_with_candidates, read_pairs, read_results

EXPLAIN_OVER = 0.05


@torch.no_grad()
def milliseconds(pair: Pair, folder: Path) -> list[float]:
    """The reference's and the candidate's."""
    # Triton reads a kernel's source back from its file.
    (folder / "task.py").write_text(pair.task.source)
    (folder / "candidate.py").write_text(pair.code)
    task, candidate = (runpy.run_path(str(folder / name)) for name in ("task.py", "candidate.py"))
    with torch.device("cuda"):
        inputs = task["get_inputs"]()
        models = [make(*task["get_init_inputs"]()).cuda() for make in (task["Model"], candidate["ModelNew"])]
    return [do_bench(lambda m=model: m(*inputs), warmup=10, rep=40, return_mode="median") for model in models]


def main() -> None:
    parser = parser_with_candidates(__doc__)
    parser.add_argument("--verdicts", type=Path, required=True)
    parser.add_argument("--count", type=int, default=30)
    arguments = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    verdicts = {row["candidate"]: row for row in read_results(arguments.verdicts) if row["stage"] == "timed"}
    pairs = [pair for pair in read_pairs(arguments) if pair.submission.candidate in verdicts]
    with arguments.out.open("w", buffering=1) as out:
        for pair in pairs[: arguments.count]:
            try:
                with tempfile.TemporaryDirectory() as folder:
                    reference_ms, candidate_ms = milliseconds(pair, Path(folder))
            except Exception as error:  # noqa: BLE001  (a candidate can raise anything)
                print(json.dumps({"candidate": pair.submission.candidate, "error": repr(error)[:300]}))
                continue
            verdict = verdicts[pair.submission.candidate]
            row = {
                "candidate": pair.submission.candidate,
                "difference": round(verdict["speedup"] / (reference_ms / candidate_ms) - 1, 4),
                "reference_ms": [verdict["reference_ms"], reference_ms],
                "candidate_ms": [verdict["candidate_ms"], candidate_ms],
            }
            print(json.dumps(row), file=out)
            if abs(row["difference"]) > EXPLAIN_OVER:
                print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
