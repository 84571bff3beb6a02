"""A run's settings, as TRL, transformers and PEFT take them."""

import sys
import warnings
from dataclasses import fields, replace
from importlib.util import find_spec
from typing import Any

import torch
from peft import LoraConfig
from pydantic import TypeAdapter, ValidationError
from transformers import TrainingArguments
from trl.trainer.grpo_config import GRPOConfig

from kernel_env.errors import SetupError
from trainer.config import TrainConfig
from trainer.models import load_config
from trainer.rl import vllm_sampling
from trainer.rollout_func import check_backend, prompt_room
from trainer.run.validation import first_problem, unknown_setting
from trainer.training.reporting import check_reporting

# Each of these has a setting of its own, which other parts of the run read too.
_SET_ELSEWHERE = {
    "output_dir": "out",
    "seed": "seed",
    "max_steps": "steps",
    "num_generations": "group_size",
    "per_device_train_batch_size": "batch_size",
    "gradient_accumulation_steps": "tasks_per_step",
    "max_completion_length": "max_reply_tokens",
    "mask_truncated_completions": "mask_truncated_turns",
    "chat_template_kwargs": "chat_template_kwargs",
    "use_vllm": "generation",
    "eval_strategy": "eval_steps",
    "eval_steps": "eval_steps",
    "eval_on_start": "eval_steps",
}
# TRL looks at these only once it has loaded the model and played a batch.
_CHOICES = {
    "loss_type": ("dapo", "grpo", "dr_grpo", "bnpo", "cispo", "sapo", "luspo", "vespo"),
    "scale_rewards": ("group", "batch", "none"),
    "importance_sampling_level": ("token", "sequence"),
    "vllm_mode": ("colocate", "server"),
}
_PLAIN = (bool, int, float, bool | None, int | None, float | None)
# An adapter starts from nothing, and needs larger steps than full weights do.
_LORA_RATE_FACTOR = 10

# The user did not choose that name (see `_shared`), and could do nothing about the warning.
warnings.filterwarnings("ignore", "`gradient_checkpointing` is deprecated", FutureWarning)


def check_settings(config: TrainConfig, *, on_cpu: bool) -> None:
    """Has TRL check the settings, as if for one process. `on_cpu` keeps this one off the GPUs."""
    kinds: dict[str, Any] = {item.name: item.type for item in fields(GRPOConfig)}
    for name, value in config.trl.items():
        if name not in kinds:
            raise SetupError(unknown_setting(f"trl.{name}", kinds))
        if name in _CHOICES and value not in _CHOICES[name]:
            raise SetupError(f"trl.{name} must be one of {', '.join(_CHOICES[name])}, not {value!r}")
        if kinds[name] in _PLAIN and value is not None:
            try:
                TypeAdapter(kinds[name]).validate_python(value, strict=True)
            except ValidationError as error:
                raise SetupError(f"trl.{name} {first_problem(error)[1]}") from None
        if name in _SET_ELSEWHERE:
            raise SetupError(f"trl.{name} can't be set: use {_SET_ELSEWHERE[name]}")
    sharding = config.accelerate.get("distributed_type")
    check_backend(config.context, deepspeed=sharding == "DEEPSPEED")
    sharded = sharding in ("FSDP", "DEEPSPEED") or config.trl.get("fsdp") or config.trl.get("deepspeed")
    if sharded and samples_compiled(config):
        raise SetupError("compiled_sampling needs the whole model in each process: with sharding, use vLLM")
    trl = {**config.trl, "use_cpu": True, "tf32": None} if on_cpu else config.trl
    settings = grpo_arguments(replace(config, processes=1, trl=trl))
    if uses_vllm(config):
        vllm_sampling.check_arguments(settings)
    check_reporting(settings.report_to or ())


def grpo_arguments(config: TrainConfig) -> GRPOConfig:
    """TRL's settings for the run. Anything in `config.trl` overrides the defaults chosen here."""
    episodes = config.tasks_per_step * config.group_size
    settings: dict[str, Any] = _shared(config) | {
        "max_steps": config.steps,
        "num_generations": config.group_size,
        "gradient_accumulation_steps": episodes // (config.batch_size * config.processes),
        "learning_rate": config.learning_rate or _default_rate(config, 1e-6),
        # So that a resumed run can be given more steps.
        "lr_scheduler_type": "constant",
        "max_completion_length": config.max_reply_tokens,
        "temperature": config.temperature,
        "chat_template_kwargs": dict(config.chat_template_kwargs),
        "use_vllm": uses_vllm(config),
        # TRL's default masks a whole row by the product of its tokens' ratios, which long episodes exceed.
        "vllm_importance_sampling_mode": "token_truncate",
        "vllm_server_host": "127.0.0.1",
        "shuffle_dataset": False,
        "disable_dropout": True,
        "logging_steps": 1,
        "save_steps": config.save_steps,
        "save_total_limit": 2,
        "report_to": list(config.report_to),
    }
    if settings["use_vllm"] and config.max_context_tokens:
        # vLLM sets memory aside for this many tokens, and refuses more than the model's window.
        window = prompt_room(load_config(config.model), config.max_context_tokens, 0)
        settings["vllm_max_model_length"] = window
    try:
        return GRPOConfig(**{**settings, **config.trl})
    except (TypeError, ValueError) as error:
        raise SetupError(f"TRL refuses the settings: {error}") from error


def warm_start_arguments(config: TrainConfig) -> TrainingArguments:
    """The settings of the fine-tuning that comes before GRPO."""
    return TrainingArguments(
        **_shared(config),
        num_train_epochs=config.warm_start_epochs,
        learning_rate=config.warm_start_learning_rate or _default_rate(config, 1e-5),
        logging_steps=0.1,
        save_strategy="no",
    )


def lora_config(config: TrainConfig) -> LoraConfig | None:
    """None when the full weights are trained."""
    if not config.lora_rank:
        return None
    rank = config.lora_rank
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")


def weights_dtype(config: TrainConfig) -> torch.dtype:
    """Weights that train stay in fp32, since bf16 would round their small updates away."""
    return torch.bfloat16 if config.lora_rank and _shared(config)["bf16"] else torch.float32


def uses_vllm(config: TrainConfig) -> bool:
    """Whether vLLM generates. Refuses a run that asks for it where it is missing."""
    installed = find_spec("vllm") is not None
    if config.generation == "vllm" and not installed:
        install = "in a checkout of kernel-env, pip install '.[train,vllm]'"
        if sys.version_info >= (3, 15):
            raise SetupError(
                "generation is vllm, which has no build for Python 3.15 or later: "
                f"set generation to transformers, or use Python 3.14 and, {install}"
            )
        raise SetupError(f"generation is vllm, which is not installed: {install}")
    return config.generation == "vllm" or (config.generation == "auto" and installed and _on_cuda(config))


def samples_compiled(config: TrainConfig) -> bool:
    """Whether `CompiledSampler` generates. vLLM comes first."""
    return config.compiled_sampling and not uses_vllm(config)


def _on_cuda(config: TrainConfig) -> bool:
    return not config.trl.get("use_cpu") and torch.cuda.is_available()


def _shared(config: TrainConfig) -> dict[str, Any]:
    cuda = _on_cuda(config)
    settings = {
        "use_cpu": not cuda,
        "bf16": cuda and torch.cuda.is_bf16_supported(),
        # Every supported transformers takes this name. From 5.23 it is an alias of the other.
        "gradient_checkpointing": config.trl.get("activation_checkpointing", cuda),
        "report_to": "none",
        "disable_tqdm": True,
    }
    return {name: config.trl.get(name, value) for name, value in settings.items()} | {
        "output_dir": str(config.out),
        "seed": config.seed,
        "per_device_train_batch_size": config.batch_size,
    }


def _default_rate(config: TrainConfig, full_weights: float) -> float:
    return full_weights * (_LORA_RATE_FACTOR if config.lora_rank else 1)
