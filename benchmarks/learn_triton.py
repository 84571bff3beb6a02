"""Can a small language model learn to read PyTorch and write Triton, and does GRPO then improve it?

    python -m benchmarks.learn_triton [--out runs/learn-triton] [--set steps=12]

A model of 21 million weights and its tokenizer are made from nothing, and pretrained on generated level 1
tasks with their solutions. recipes/learn-triton-grpo.yaml then trains it on other tasks. Before and after
that, it is scored on tasks of the `eval` split, which neither stage sees. The folder gets results.json,
curve.png, example.md and comparison.html, beside the tasks, the weights and each run's episodes.

Judging all the solutions would take over an hour, so pretraining takes them on trust, once the evaluator has
passed a sample of their generator's work. Every reward and every score comes from a verdict.

The default sizes come from this estimate for one H100 with 16 cores, where a verdict takes up to 0.6 s:
     60 s  start-up, tasks and tokenizing
     12 s  20 sample solutions
     75 s  1,250 steps of pretraining, each of 0.06 s
    135 s  two scores, each of 96 verdicts and 9 s of sampling
    285 s  12 GRPO steps, each of 24 verdicts, 4 audits and 7 s of sampling
"""

import argparse
import asyncio
import json
import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from textwrap import indent
from typing import Any

import torch
from matplotlib.figure import Figure
from transformers import Qwen2Tokenizer, Qwen3Config, Qwen3ForCausalLM, TrainingArguments, set_seed
from transformers.utils.logging import disable_progress_bar

from env_service.kernel.templates import OwnTemplate
from env_service.kernel_tasks.generator.compose import MAX_COUNT, GeneratedTask, generate
from env_service.kernel_tasks.generator.solver.module import solve
from env_service.splits import split_of
from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError
from kernel_env.local import LocalServices, ServiceOptions, local_services
from kernel_env.logs import configure_logging
from kernel_env.replies import fenced
from kernel_env.task_text import shown_source
from kernel_env.v1.env_pb2 import SPLIT_EVAL, SPLIT_TRAIN
from kernel_env_cli.baseline_inputs import reward_inputs
from kernel_env_cli.report import report
from trainer.config import TrainConfig, parse_settings, read_config
from trainer.episode_log import read_run
from trainer.models import load_chat, release_gpu
from trainer.report.overview import CORRECT, GEOMEAN, MEAN_REWARD
from trainer.rollouts import PlayOptions
from trainer.run.episodes import Episode, LoggedTurn
from trainer.run.statistics import mean_interval
from trainer.run_folder import read_metrics
from trainer.scoring.local import BatchedModel
from trainer.scoring.run import open_run
from trainer.scoring.settings import Settings
from trainer.summary import Summary
from trainer.tiny_model import CHAT_TEMPLATE, TURN_END, TURN_START
from trainer.training import arguments, train
from trainer.training.solutions import play_solutions
from trainer.training.warm_start import sft_trainer, to_examples

RECIPE = Path(__file__).parents[1] / "recipes" / "learn-triton-grpo.yaml"
PROMPT = RECIPE.with_name("learn-triton.jinja")
VOCABULARY, WINDOW, HEAD_WIDTH = 2048, 2048, 64
# Solutions repeat the same few words, so more pairs than this would teach the tokenizer nothing.
TOKENIZER_PAIRS = 2000
MIN_PASSING_SHARE = 0.9
# A batch takes as long to sample whatever its size, for a model this small.
SCORED_AT_ONCE = 256

type Tasks = list[GeneratedTask]
type Paired = list[tuple[Episode, Episode]]


def divide_tasks(pairs: int, grpo: int, scored: int, seed: int) -> tuple[Tasks, Tasks, Tasks]:
    """Tasks for pretraining, GRPO and scoring. No two have the same sequence of operators."""
    splits: dict[int, Tasks] = {SPLIT_TRAIN: [], SPLIT_EVAL: []}
    for task in generate(MAX_COUNT, seed, levels=[1]):
        splits[split_of(task.id)].append(task)
        if len(splits[SPLIT_TRAIN]) >= pairs + grpo and len(splits[SPLIT_EVAL]) >= scored:
            # The generator runs out of short sequences, so its later tasks are harder.
            shuffled = random.Random(seed).sample(splits[SPLIT_TRAIN], pairs + grpo)
            return shuffled[:pairs], shuffled[pairs:], splits[SPLIT_EVAL]
    raise SetupError("the generator has too few tasks: lower --pairs, --grpo-tasks or --scored")


def as_episodes(tasks: Tasks) -> list[Episode]:
    """Each task with its solution as the reply. The env service would have to run a task for its prompt."""
    template = OwnTemplate(PROMPT, [{"source": "pass"}])
    return [
        Episode(
            task_id=task.id,
            prompt=template.fill({"source": shown_source(task.source).strip()}),
            turns=(LoggedTurn(fenced(solve(task))),),
        )
        for task in tasks
    ]


def check_solutions(address: str, tasks: Tasks) -> dict[str, int]:
    """Stops the run unless nearly all pass, under the very prompts that pretraining would use."""
    with EnvClient(address) as client:
        solutions = {task.id: [solve(task)] for task in tasks}
        judged = list(play_solutions(client, PlayOptions(max_turns=1), solutions))
    if {each.prompt for each in judged} - {each.prompt for each in as_episodes(tasks)}:
        raise SetupError("the service's prompts differ from those of pretraining")
    if (passed := sum(each.correct for each in judged)) < MIN_PASSING_SHARE * len(tasks):
        why = [f"{each.task_id}: {each.turns[0].feedback}" for each in judged if not each.correct]
        raise SetupError("\n".join([f"only {passed} of {len(tasks)} generated solutions pass", *why]))
    return {"judged": len(tasks), "passed": passed}


def pretrain(tasks: Tasks, folder: str, options: argparse.Namespace) -> dict[str, Any]:
    """Saves a model in Qwen3's architecture, with a byte-pair tokenizer that splits words as Qwen's does."""
    pairs = as_episodes(tasks)
    texts = [text for pair in pairs[:TOKENIZER_PAIRS] for text in (pair.prompt, pair.turns[0].completion)]
    tokenizer = Qwen2Tokenizer(eos_token=TURN_END).train_new_from_iterator(
        texts, VOCABULARY, new_special_tokens=[TURN_START], show_progress=False
    )
    tokenizer.chat_template = CHAT_TEMPLATE
    tokenizer.save_pretrained(folder)
    shape = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=options.width,
        intermediate_size=3 * options.width,
        num_hidden_layers=options.layers,
        num_attention_heads=options.width // HEAD_WIDTH,
        num_key_value_heads=options.width // HEAD_WIDTH,
        head_dim=HEAD_WIDTH,
        max_position_embeddings=WINDOW,
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    chat = load_chat(folder)
    examples = to_examples(pairs, chat, "stream", WINDOW, learn=lambda turn: True)
    settings = TrainingArguments(
        folder,
        max_steps=options.pretrain_steps,
        per_device_train_batch_size=options.pretrain_batch,
        learning_rate=options.pretrain_rate,
        warmup_steps=0.05,
        adam_beta2=0.95,
        bf16=torch.cuda.is_available(),
        use_cpu=not torch.cuda.is_available(),
        seed=options.seed,
        logging_steps=0.05,
        save_strategy="no",
        disable_tqdm=True,
    )
    set_seed(options.seed)
    trainer = sft_trainer(Qwen3ForCausalLM(shape), chat, examples, settings)
    trainer.train()
    trainer.save_model()
    return {
        "weights": trainer.model.num_parameters(),
        "vocabulary": len(tokenizer),
        "unjudged_pairs": len(examples),
        "longest_pair_tokens": max(len(example["input_ids"]) for example in examples),
        "loss": [[entry["step"], entry["loss"]] for entry in trainer.state.log_history if "loss" in entry],
    }


def score(model: str, out: Path, episodes: int, config: TrainConfig, services: LocalServices) -> Summary:
    """A scoring run with one episode a task, sampled as in training. What `out` holds is not played again."""
    settings = Settings(
        model,
        split="eval",
        seed=config.seed,
        max_turns=config.max_turns,
        temperature=config.temperature,
        max_tokens=config.max_reply_tokens,
        reward_inputs=reward_inputs(config.services),
    )
    with open_run(services.env, settings, out, episodes, services.process) as run:
        if episodes > len(run.tasks):
            raise SetupError(f"--scored is {episodes}, but there are only {len(run.tasks)} unseen tasks")
        player = BatchedModel(settings)
        player.load()
        set_seed(config.seed)
        summary = asyncio.run(run.play(player, SCORED_AT_ONCE))
    if not summary.episodes:
        raise SetupError(f"no episode in {out} was scored: {run.played[0].error}")
    return summary


def pair_by_task(before: Sequence[Episode], after: Sequence[Episode]) -> Paired:
    """Leaves out a task that a fault kept from either score."""
    later = {each.task_id: each for each in after if not each.error}
    return [(each, later[each.task_id]) for each in before if not each.error and each.task_id in later]


def changes(paired: Paired) -> dict[str, Any]:
    """What GRPO changed, with 95% intervals. Tasks differ so much that each is compared with itself."""

    def mean(differences: list[float], shown: Callable[[float], float] = float) -> dict[str, Any] | None:
        if not (interval := mean_interval([[each] for each in differences])):
            return None
        return {
            "mean": shown(fmean(differences)),
            "interval": [*map(shown, interval)],
            "tasks": len(differences),
        }

    speedups = [(old.best_speedup, new.best_speedup) for old, new in paired]
    return {
        "correct_points": mean([100 * (new.correct - old.correct) for old, new in paired]),
        "reward": mean([sum(new.rewards) - sum(old.rewards) for old, new in paired]),
        # Only where both are right, or giving up on slow tasks would count as a gain.
        "speedup_factor": mean([math.log(new / old) for old, new in speedups if old and new], math.exp),
    }


def example(paired: Paired) -> str:
    """Markdown of a typical gain, and not of the best one."""
    ranked = sorted(paired, key=lambda pair: sum(pair[1].rewards) - sum(pair[0].rewards))
    gained = [(old, new) for old, new in ranked if sum(new.rewards) > sum(old.rewards)]
    old, new = (gained or ranked)[len(gained or ranked) // 2]
    chosen = "This has the median gain among them." if gained else "This is one of the others."
    parts = [f"# {old.task_id}", f"The reward rose on {len(gained)} of {len(paired)} tasks. {chosen}"]
    parts.append(fenced(shown_source(old.task_source)))
    for title, episode in (("Before GRPO", old), ("After GRPO", new)):
        for turn in episode.turns[:1]:
            parts += [f"## {title}", fenced(turn.code or turn.completion), indent(turn.feedback, "    ")]
    return "\n\n".join(parts) + "\n"


def plot(steps: list[dict[str, Any]], before: Summary, after: Summary, path: Path) -> None:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    for axes, measure in zip(figure.subplots(1, 3), (CORRECT, GEOMEAN, MEAN_REWARD), strict=True):
        curve = [step.get(f"kernel/{measure.name}", math.nan) for step in steps]
        axes.plot(range(1, len(steps) + 1), curve, ".-", label="training batch")
        ends = [0, len(steps) + 1]
        values = [each.numbers().get(measure.name, math.nan) for each in (before, after)]
        intervals = [each.intervals.get(measure.name, (math.nan, math.nan)) for each in (before, after)]
        axes.plot(ends, values, "oC1", label="unseen tasks, with a 95% interval")
        axes.vlines(ends, *zip(*intervals, strict=True), colors="C1")
        axes.set(title=f"{measure.label} ({measure.unit})".removesuffix(" ()"), xlabel="GRPO step")
        axes.set_xlim(-0.5, len(steps) + 1.5)
        axes.set_ylim(bottom=0)
        axes.xaxis.get_major_locator().set_params(integer=True)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.suptitle(f"Judged by {', '.join(map(str, after.judges))}")
    figure.savefig(path, dpi=110)


def run(options: argparse.Namespace) -> None:
    out, start, began = options.out, (options.reuse or options.out).resolve(), time.monotonic()
    overrides = parse_settings(options.set)
    overrides |= {"model": str(start / "pretrained"), "out": out / "grpo", "seed": options.seed}
    overrides |= {"services.tasks": start / "tasks", "services.prompt_template": PROMPT}
    overrides |= {"services.environment": "kernel"}
    config = read_config(RECIPE, overrides)
    arguments.check_settings(config, on_cpu=False)
    if torch.cuda.device_count() != 1 and not config.services.stand_in:
        raise SetupError(
            "this needs one GPU: choose it with CUDA_VISIBLE_DEVICES or, "
            "to try it without one, give --set services.evaluator=interpreter"
        )
    if out.exists() and any(out.iterdir()):
        raise SetupError(f"{out} is not empty: give --out a new folder")
    if options.reuse and not Path(config.model, "config.json").exists():
        raise SetupError(f"{start} holds no pretrained model: give --reuse an earlier run's --out")
    out.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {"options": vars(options), "recipe": asdict(config), "ended_at_s": {}}

    def note(stage: str, result: object) -> None:
        results[stage], results["ended_at_s"][stage] = result, round(time.monotonic() - began, 1)
        print(f"{results['ended_at_s'][stage]:6.1f} s  {stage}", flush=True)
        (out / "results.json").write_text(json.dumps(results, indent=1, default=str))

    if not options.reuse:
        taught, played, unseen = divide_tasks(options.pairs, options.grpo_tasks, options.scored, options.seed)
        (start / "tasks" / "level1").mkdir(parents=True)
        for task in (*played, *unseen):
            (start / "tasks" / f"{task.id}.py").write_text(task.source, encoding="utf-8")
        note("tasks", {"pretraining": len(taught), "grpo": len(played), "eval": len(unseen)})
    with local_services(config.services) as services:
        if not options.reuse:
            note("sample_solutions", check_solutions(services.env, played[: options.checked]))
            note("pretraining", pretrain(taught, config.model, options))
            release_gpu()
        note(
            "before",
            asdict(before := score(config.model, start / "before", options.scored, config, services)),
        )
        stand_in = ServiceOptions(evaluator=config.services.stand_in or ())
        trained = train(replace(config, env=services.env, services=stand_in))
        note("grpo", steps := read_metrics(config.out))
        note("after", asdict(after := score(str(trained), out / "after", options.scored, config, services)))
    paired = pair_by_task(list(read_run(start / "before")), list(read_run(out / "after")))
    note("changes", changes(paired))
    (out / "example.md").write_text(example(paired), encoding="utf-8")
    plot(steps, before, after, out / "curve.png")
    report([start / "before", out / "after"], out / "comparison.html")
    print(json.dumps(results["changes"], indent=1))


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--out", type=Path, default=Path("runs/learn-triton"), help="a new folder")
    add("--reuse", type=Path, metavar="DIR", help="take an earlier run's tasks, pretraining and first score")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="changes the recipe, as for train")
    for flag, kind, default, meaning in (
        ("--pairs", positive, 10_000, "tasks with solutions, for pretraining"),
        ("--grpo-tasks", positive, 1000, "other tasks, from which GRPO draws"),
        ("--checked", positive, 20, "of those, how many have their generated solution judged"),
        ("--scored", positive, 96, "unseen tasks in each score"),
        ("--width", positive, 512, f"of the model; a multiple of {HEAD_WIDTH}"),
        ("--layers", positive, 6, "of the model"),
        ("--pretrain-steps", positive, 1250, "optimiser steps"),
        ("--pretrain-batch", positive, 32, "pairs in a step"),
        ("--pretrain-rate", float, 1e-3, "the highest learning rate"),
        ("--seed", int, 0, "for the tasks, the weights and sampling"),
    ):
        add(flag, type=kind, default=default, metavar="N", help=f"{meaning} [default: {default}]")
    options = parser.parse_args()
    if options.width % HEAD_WIDTH:
        parser.error(f"--width must be a multiple of {HEAD_WIDTH}")
    configure_logging()
    disable_progress_bar()
    # cuDNN's attention plans anew for each length, and here nearly every batch and token has its own.
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        run(options)
    except SetupError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
