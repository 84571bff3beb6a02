"""Loads a model from a hub or a folder, and samples replies from it."""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from kernel_env.errors import SetupError
from trainer.chat import ChatFormat
from trainer.run.trained_tasks import WARM_MODEL

# In a run that was given an adapter as its model: the whole weights that it started from.
MERGED_MODEL = "merged-start"


def full_name(name: str) -> str:
    """A folder's absolute path, or a hub name as it is."""
    return str(Path(name).resolve()) if Path(name).exists() else name


def load_chat(name: str, template_kwargs: Mapping[str, Any] | None = None) -> ChatFormat:
    """Loads no weights, and refuses a model that has no chat template."""
    if name.startswith((".", "/")) and not Path(name).is_dir():
        raise SetupError(f"can't load the tokenizer of {name}: no such folder")
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    except (OSError, ValueError) as error:
        raise SetupError(f"can't load the tokenizer of {name}: {error}") from error
    return ChatFormat(tokenizer, template_kwargs)


def load_config(name: str) -> Any:
    """The model's architecture, without its weights."""
    try:
        return load_config(base) if (base := adapter_base(name)) else AutoConfig.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise SetupError(f"can't load the configuration of {name}: {error}") from error


def load_model(name: str, chat: ChatFormat, dtype: torch.dtype = torch.float32) -> Any:
    """A folder with a LoRA adapter gives its base model, with the adapter merged in."""
    # An adapter that is trained on this model records its name, and may be loaded from another folder.
    name = full_name(name)
    if base := adapter_base(name):
        from peft import PeftModel

        adapted = PeftModel.from_pretrained(load_model(base, chat, dtype), name, torch_device="cpu")
        model = adapted.merge_and_unload()
        model.name_or_path = name
        # PEFT froze the base.
        return model.requires_grad_()
    architectures = load_config(name).architectures or [""]
    model = getattr(transformers, architectures[0], AutoModelForCausalLM).from_pretrained(name, dtype=dtype)
    declared = model.generation_config.eos_token_id
    chat.stop_ids |= {declared} if isinstance(declared, int) else set(declared or ())
    model.generation_config.eos_token_id = sorted(chat.stop_ids)
    return model


def context_window(config: Any) -> int:
    """The most tokens that a model with this configuration can attend to."""
    return getattr(config.get_text_config(), "max_position_embeddings", None) or sys.maxsize


class LocalModel:
    """Samples batches of replies with transformers, on the GPU if there is one. Not thread-safe."""

    def __init__(self, model: Any, chat: ChatFormat, max_new_tokens: int, temperature: float = 1.0) -> None:
        self.model = model.eval()
        self.chat = chat
        self.max_new_tokens = max_new_tokens
        self.window = context_window(model.config)
        sampling = {"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}
        self._config = GenerationConfig(
            max_new_tokens=max_new_tokens,
            do_sample=bool(temperature),
            repetition_penalty=1.0,
            eos_token_id=sorted(chat.stop_ids),
            pad_token_id=chat.end_of_turn_id,
            use_cache=True,
            **sampling,
        )

    @classmethod
    def load(cls, name: str, chat: ChatFormat, max_new_tokens: int, temperature: float = 1.0) -> "LocalModel":
        """From a hub name or a folder: in bfloat16 on a GPU, else in float32."""
        device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
        return cls(load_model(name, chat, dtype).to(device), chat, max_new_tokens, temperature)

    def generate(self, prompts: Sequence[list[int]]) -> list[list[int]]:
        """One reply for each prompt, as token ids, up to and with its stop token."""
        width = max(map(len, prompts))
        inputs = left_padded(prompts, width, self.chat.end_of_turn_id, self.model.device)
        sampled = self.model.generate(**inputs, generation_config=self._config)
        return [self.chat.until_stop(row) for row in sampled[:, width:].tolist()]


def left_padded(
    prompts: Sequence[list[int]], width: int, pad_id: int, device: torch.device
) -> dict[str, torch.Tensor]:
    """Prompts of different lengths, as `generate` takes them."""
    ids = [[pad_id] * (width - len(prompt)) + prompt for prompt in prompts]
    mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    return {
        "input_ids": torch.tensor(ids, device=device),
        "attention_mask": torch.tensor(mask, device=device),
    }


def gpu_in_use() -> str | None:
    """This process's GPU, under the id that an evaluator gives it."""
    return f"GPU-{torch.cuda.get_device_properties().uuid}" if torch.cuda.is_initialized() else None


def release_gpu() -> None:
    """Finishes this process's GPU work and frees its cached memory, so that an evaluator can time there."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def adapter_base(name: str) -> str | None:
    """The model that a folder's LoRA adapter is based on; None if it holds no adapter."""
    if not (Path(name) / "adapter_config.json").is_file():
        return None
    from peft import PeftConfig

    recorded = PeftConfig.from_pretrained(name).base_model_name_or_path or ""
    # A run's adapters record where its starting weights were at the time. The run may have moved since.
    adapter, base = Path(name).resolve(), Path(recorded)
    saved_by_run = re.fullmatch(r"model|best|(best|checkpoint)-\d+", adapter.name)
    beside = adapter.with_name(base.name) if base.name in (WARM_MODEL, MERGED_MODEL) else None
    if beside and beside.is_dir() and (saved_by_run or not base.exists()):
        return str(beside)
    if base.is_absolute() and not base.exists():
        raise SetupError(
            f"the adapter in {name} is based on {recorded}, which is gone: "
            "put that model's new place in base_model_name_or_path, in its adapter_config.json"
        )
    return recorded
