"""How long one candidate takes on an idle evaluator, by outcome.

python -m benchmarks.latency --tasks KernelBench --candidates list.jsonl --sample 60 --out latency.jsonl
"""

import json
import time
from collections import defaultdict

from benchmarks.common import evaluator_address, parser_with_candidates, quantile, read_pairs
from kernel_env.evaluator_client import EvaluatorClient
from kernel_env.verdicts import stage_name
from kernel_env_cli.evaluate.output import as_json_line
from kernel_env_cli.evaluate.verdict_requests import Answer


def main() -> None:
    arguments = parser_with_candidates(__doc__).parse_args()
    seconds: dict[str, list[float]] = defaultdict(list)
    with evaluator_address(arguments) as address, EvaluatorClient(address) as client:
        lines = []
        for pair in read_pairs(arguments):
            start = time.monotonic()
            verdict = client.evaluate(pair.request())
            tuned = ", autotuned" if any(entry.config for entry in verdict.profile) else ""
            seconds[stage_name(verdict.stage) + tuned].append(time.monotonic() - start)
            lines.append(as_json_line(pair.submission, Answer(verdict)) + "\n")
    arguments.out.write_text("".join(lines))
    print(json.dumps({name: {"count": len(s), "median_s": quantile(s, 0.5)} for name, s in seconds.items()}))


if __name__ == "__main__":
    main()
