"""Times steps of recipes/one-gpu-lora.yaml with random weights in Qwen3-4B's shape, and gives peak memory.

    python -m benchmarks.training_step --set max_turns=1 --set max_reply_tokens=1024

Each way of sampling runs in a process of its own. On a GPU, `compiled` compiles in its first step.
Random weights write no code and next to never stop, so every reply is as long as the limit, and
no verdict is waited for. Add --tiny to try it on a CPU.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3Config

from kernel_env.env_client import EnvClient
from kernel_env.local import ServiceOptions, local_services
from trainer.config import TrainConfig, parse_settings, read_config
from trainer.episode_log import read_run
from trainer.run_folder import read_metrics
from trainer.tiny_model import build_tiny_model
from trainer.training import train

RECIPE = Path(__file__).parents[1] / "recipes" / "one-gpu-lora.yaml"
QWEN3_4B = {
    "vocab_size": 151_936,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 262_144,
    "tie_word_embeddings": True,
}
TINY = {"vocab_size": 8192, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 8}
SAMPLERS = {
    "plain": {"generation": "transformers", "compiled_sampling": False},
    "compiled": {"generation": "transformers", "compiled_sampling": True},
    "vllm": {"generation": "vllm"},
}
CHARACTERS_PER_TOKEN = 3.5


def build_model(folder: Path, shape: dict[str, Any], prompts: list[str]) -> None:
    """Its tokenizer is learned from the prompts, so that they take about as many tokens as under Qwen's."""
    by_byte = AutoTokenizer.from_pretrained(build_tiny_model(folder / "bytes"))
    for size in range(300, 4000, 50):
        tokenizer = by_byte.train_new_from_iterator(prompts, size, show_progress=False)
        tokens = sum(map(len, tokenizer(prompts)["input_ids"]))
        if tokens * CHARACTERS_PER_TOKEN <= sum(map(len, prompts)):
            break
    tokenizer.save_pretrained(folder)
    config = Qwen3Config(**shape, eos_token_id=tokenizer.eos_token_id)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def measure(config: TrainConfig) -> dict[str, Any]:
    train(config)
    episodes, metrics = list(read_run(config.out)), read_metrics(config.out)
    last = [turn.usage for each in episodes if each.step == config.steps for turn in each.turns if turn.usage]
    tokens, cuda = sum(usage.completion_tokens for usage in last), torch.cuda.is_initialized()
    return {
        "device": torch.cuda.get_device_name() if cuda else "CPU",
        "step_s": [round(entry["time/step_s"], 2) for entry in metrics],
        "sampled_tokens": tokens,
        "sampled_tokens_per_s_of_step": round(tokens / metrics[-1]["time/step_s"]),
        "longest_prompt_tokens": max(usage.prompt_tokens for usage in last),
        "logprob_gap": metrics[-1].get("sampling/logprob_gap"),
        "peak_gpu_gib": round(torch.cuda.max_memory_reserved() / 2**30, 2) if cuda else None,
        "peak_host_gib": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
    }


def in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=["compiled", "plain"])
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="as for train")
    parser.add_argument("--tiny", action="store_true", help="a model of 0.3 million weights")
    options = parser.parse_args()
    if torch.cuda.device_count() > 1:
        sys.exit("the recipe is for one GPU: choose it with CUDA_VISIBLE_DEVICES")
    changes = parse_settings(options.set)
    recipe = read_config(RECIPE, {"eval_steps": 0, "trl.save_strategy": "no"} | changes)
    mock = ServiceOptions(evaluator="mock")
    with tempfile.TemporaryDirectory() as scratch, local_services(mock) as services:
        with EnvClient(services.env) as env:
            prompts = [env.reset(seed=seed).text for seed in range(16)]
        model = Path(scratch, "model")
        in_new_process(build_model, model, QWEN3_4B | (TINY if options.tiny else {}), prompts)
        config = replace(recipe, model=str(model), env=services.env, services=mock, steps=options.steps)
        for name in options.samplers:
            figures = in_new_process(measure, replace(config, out=Path(scratch, name), **SAMPLERS[name]))
            print(json.dumps({"sampler": name} | figures), flush=True)


if __name__ == "__main__":
    main()
