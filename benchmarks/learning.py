"""Does GRPO against the evaluator teach a model to write kernels that are right, and quicker?

    python -m benchmarks.learning --out DIR [--budget-s 300] [--mock]

Builds a model of 118,720 weights from scratch, warm-starts it on a mix of right, wrong and slow
kernels for four starter tasks, evaluates it on several seeds, trains it, and evaluates it again on the same
tasks. Its tokenizer packs each whole prompt, and each stretch of boilerplate, into one token. So the model
learns which formula and block size to choose for a task, in one turn; it neither reads PyTorch nor writes
Triton freely. DIR gets learning.json, kept up to date as the run goes, and learning.png.
"""

import argparse
import importlib
import json
import os
import shutil
import signal
import tempfile
import threading
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from benchmarks import learning_kernels as kernels
from kernel_env.env_client import EnvClient
from kernel_env.local import ServiceOptions, local_services
from trainer.summary import summarize

STARTED = time.monotonic()
TASKS = tuple(kernels.FORMULAS)
FIGURES = ("correct_pct", "median_speedup", "mean_reward")
MAX_REPLY_TOKENS = 8
# Kept back from the budget, to draw the plot and stop the services.
CLOSING_S = 5


@dataclass
class Results:
    settings: dict[str, Any]
    finished: bool = False
    stopped_by: str | None = None
    weights: int | None = None
    gpu_ids: list[str] = field(default_factory=list)
    # Seconds from the start at which each stage ended.
    ended_at_s: dict[str, float] = field(default_factory=dict)
    # A summary for each evaluation seed.
    before: list[dict[str, Any]] = field(default_factory=list)
    after: list[dict[str, Any]] = field(default_factory=list)
    steps: list[dict[str, float]] = field(default_factory=list)

    def headline(self) -> dict[str, Any]:
        """Means and standard deviations over the evaluation seeds."""
        figures: dict[str, Any] = {"steps": len(self.steps), "stopped_by": self.stopped_by}
        for when, seeds in (("before", self.before), ("after", self.after)):
            for name in FIGURES:
                if len(values := [seed[name] for seed in seeds if seed[name] is not None]) > 1:
                    figures[f"{name}_{when}"] = {"mean": fmean(values), "sd": stdev(values)}
        if self.steps:
            wait_s, step_s = (
                sum(step[f"time/{name}"] for step in self.steps) for name in ("wait_s", "step_s")
            )
            figures["wait_share"] = wait_s / step_s
            figures["episodes_per_s"] = sum(step["kernel/episodes"] for step in self.steps) / step_s
        return figures

    def save(self, out: Path, ended: str | None = None) -> None:
        if ended:
            self.ended_at_s[ended] = round(elapsed_s(), 1)
            print(f"{elapsed_s():6.1f} s  {ended}", flush=True)
        (out / "learning.json").write_text(
            json.dumps({"headline": self.headline(), **asdict(self)}, indent=1)
        )


def elapsed_s() -> float:
    return time.monotonic() - STARTED


def warm_started_model(prompts: dict[str, str], folder: Path, seed: int) -> str:
    from transformers import PrinterCallback, TrainingArguments

    from trainer.models import load_chat, load_model
    from trainer.tiny_model import build_tiny_model
    from trainer.training.warm_start import sft_trainer, to_examples

    name = build_tiny_model(folder, [*kernels.every_piece(), *prompts.values()], width=64, seed=seed)
    chat = load_chat(name)
    episodes = kernels.demonstrations(prompts, per_task=500, seed=seed)
    examples = to_examples(episodes, chat, "stream", window=256, learn=lambda turn: True)
    arguments = TrainingArguments(
        name,
        max_steps=200,
        per_device_train_batch_size=32,
        learning_rate=5e-3,
        seed=seed,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = sft_trainer(load_model(name, chat), chat, examples, arguments)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    trainer.save_model()
    return name


def run(options: argparse.Namespace, address: str, scratch: Path, results: Results) -> None:
    with EnvClient(address) as client, client.session() as session:
        resets = {task: session.reset(task, max_turns=1) for task in TASKS}
        prompts = {task: reset.result().text for task, reset in resets.items()}
    results.save(options.out, "tasks described")
    options.imports.join()

    import torch
    from transformers import TrainerCallback

    from trainer.config import TrainConfig
    from trainer.evaluation import play_model
    from trainer.models import LocalModel, load_chat
    from trainer.rl.guards import TrainingStopped
    from trainer.rollouts import PlayOptions
    from trainer.training.phases import grpo_trainer

    # The other cores record and compile.
    torch.set_num_threads(min(2, torch.get_num_threads()))
    config = TrainConfig(
        model=warm_started_model(prompts, scratch / "model", options.seed),
        out=scratch / "run",
        env=address,
        seed=options.seed,
        task_ids=TASKS,
        max_turns=1,
        steps=options.steps,
        tasks_per_step=len(TASKS),
        group_size=options.group_size,
        batch_size=options.group_size * len(TASKS),
        learning_rate=options.learning_rate,
        max_reply_tokens=MAX_REPLY_TOKENS,
        generation="transformers",
        retry_for_s=30,
        trl={
            "use_cpu": options.device == "cpu",
            "bf16": False,
            "optim": "sgd",
            # A checkpoint saves CUDA's random state, which would start CUDA beside the evaluator.
            "save_strategy": "no",
        },
    )
    trainer = grpo_trainer(config)
    results.weights = trainer.model.num_parameters()
    results.save(options.out, "warm start")
    tasks = TASKS * options.episodes_per_task

    def evaluate(when: str) -> None:
        model = LocalModel(trainer.model, load_chat(config.model), MAX_REPLY_TOKENS)
        began = elapsed_s()
        for seed in range(len(results.before) or options.seeds):
            # On a slow evaluator, training needs the time more than a fourth seed does.
            if when == "before" and seed >= 3 and elapsed_s() - began > 0.15 * options.budget_s:
                break
            episodes = play_model(model, address, tasks, PlayOptions(max_turns=1), seed=1000 + seed)
            summary = asdict(summarize(episodes))
            getattr(results, when).append(summary)
            gpu_ids = {turn.gpu_id for episode in episodes for turn in episode.turns if turn.gpu_id}
            results.gpu_ids = sorted({*results.gpu_ids, *gpu_ids})
            results.save(options.out, f"{when}, seed {seed}")
            print(" " * 9, {name: summary[name] for name in (*FIGURES, "errors")}, flush=True)
            if not summary["episodes"]:
                raise RuntimeError(f"no episode was scored: {episodes[0].error}")

    class Budget(TrainerCallback):
        def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if "loss" not in state.log_history[-1]:
                return
            results.steps.append(state.log_history[-1])
            results.save(options.out)
            step_s = fmean(step["time/step_s"] for step in results.steps[-3:])
            evaluation_s = (
                1.25 * step_s * len(results.before) * options.episodes_per_task / options.group_size
            )
            control.should_training_stop |= elapsed_s() + step_s + evaluation_s + CLOSING_S > options.budget_s

    evaluate("before")
    trainer.add_callback(Budget())
    try:
        trainer.train()
    except TrainingStopped as stop:
        # What it has learned so far is still worth measuring.
        results.stopped_by = str(stop)
    results.save(options.out, "training")
    evaluate("after")
    results.finished = results.stopped_by is None


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    titles = ("Correct episodes (%)", "Median speedup of the correct ones", "Mean reward")
    for axes, name, title in zip(figure.subplots(1, len(FIGURES)), FIGURES, titles, strict=True):
        curve = [step.get(f"kernel/{name}", float("nan")) for step in results.steps]
        axes.plot(range(1, len(curve) + 1), curve, label="training batch")
        points = [(0, seed[name]) for seed in results.before]
        points += [(len(curve) + 1, seed[name]) for seed in results.after]
        points = [point for point in points if point[1] is not None]
        axes.scatter(
            [x for x, _ in points], [y for _, y in points], c="C1", alpha=0.7, label="evaluation seed"
        )
        axes.set(title=title, xlabel="GRPO step")
        axes.set_ylim(bottom=0)
        axes.xaxis.get_major_locator().set_params(integer=True)
    figure.axes[0].legend(loc="lower right")
    judge = {"mock": "scripted verdicts", "interpreter": "the interpreter"}.get(
        "".join(results.gpu_ids), "a GPU"
    )
    figure.suptitle(
        f"A model of {results.weights or 0:,} weights on four elementwise tasks, judged by {judge}"
    )
    figure.savefig(path, dpi=110)


def out_of_time(*_: object) -> None:
    raise TimeoutError("the budget is spent; learning.json has what was measured")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--budget-s", type=float, default=300, help="for everything, start-up included")
    parser.add_argument("--mock", action="store_true", help="use scripted verdicts")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where the model trains")
    parser.add_argument("--steps", type=int, default=40, help="the most GRPO steps")
    parser.add_argument("--group-size", type=int, default=8)
    parser.add_argument("--learning-rate", type=float, default=0.15)
    parser.add_argument("--seeds", type=int, default=4, help="evaluation seeds")
    parser.add_argument("--episodes-per-task", type=int, default=12, help="for each evaluation seed")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    results = Results({name: value for name, value in vars(options).items() if name != "out"})

    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    # While the services start.
    options.imports = threading.Thread(
        target=importlib.import_module, args=["trainer.training.phases"], daemon=True
    )
    options.imports.start()
    signal.signal(signal.SIGALRM, out_of_time)
    signal.setitimer(signal.ITIMER_REAL, max(options.budget_s - CLOSING_S / 2, 1))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        script = kernels.write_mock_script(scratch / "script.jsonl") if options.mock else None
        # The default rubric pays all slow kernels alike, and these start slow.
        services = ServiceOptions(
            "kernel", rubric="kevin", evaluator="mock" if script else (), mock_script=script
        )
        with local_services(services) as running:
            try:
                run(options, running.env, scratch, results)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
                results.save(options.out, "all")
                print(json.dumps(results.headline(), indent=1), flush=True)
                for log in scratch.glob("run/rollouts-rank*.jsonl"):
                    shutil.copy(log, options.out)
                plot(results, options.out / "learning.png")


if __name__ == "__main__":
    main()
