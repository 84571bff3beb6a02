"""Samples with transformers' static cache and compiled decoding, from a copy of the model that trains."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from peft import PeftModel
from peft.tuners.lora import LoraLayer, ParamWrapper
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    CompileConfig,
    GenerationConfig,
    StoppingCriteria,
    StoppingCriteriaList,
)
from transformers.generation import BaseStreamer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from trainer.models import left_padded
from trainer.rl.contexts import Sampled

OnReply = Callable[[int, list[int]], object]

# One graph for all batch sizes and lengths. No CUDA graphs: they are tied to the cache's address, and the
# cache is freed after every turn.
COMPILING: dict[str, Any] = {"dynamic": True, "mode": "default"}
_ATTENTION = "kernel_env_grouped_sdpa"
# Attention kernels want lengths that are aligned, and cuDNN keeps a plan for each length that it sees.
_LENGTH_STEP = 128


class CompiledSampler:
    """A `Generate` for `BatchPlayer`. `generation` holds the fields of a `GenerationConfig`.

    Adapters are merged into the copy only. Merging and unmerging in place would round the frozen weights
    anew at every step.
    """

    def __init__(self, copy: Any, generation: Mapping[str, Any]) -> None:
        self.model = copy.eval().requires_grad_(False)
        if copy.config._attn_implementation == "sdpa":
            copy.set_attn_implementation(_ATTENTION)
        defaults = {"compile_config": CompileConfig(**COMPILING)} if copy.device.type == "cuda" else {}
        self._config = GenerationConfig(**{**defaults, **generation, "cache_implementation": "static"})
        self._logprobs = _Logprobs(self._config.temperature)
        copy.register_forward_hook(self._logprobs.keep_logits)

    @torch.no_grad()
    def follow(self, trained: Any) -> None:
        """Gives the copy the weights of the model that trains, with its adapters added in."""
        model = trained.get_base_model() if isinstance(trained, PeftModel) else trained
        adapters = {_adapted_weight(each): each for each in model.modules() if isinstance(each, LoraLayer)}
        weights = {name.replace(".base_layer", ""): weight for name, weight in model.named_parameters()}
        for name, own in self.model.named_parameters():
            layer: Any = adapters.get(weight := weights[name])
            own.copy_(weight + layer.get_delta_weight(trained.active_adapter) if layer else weight)

    def __call__(self, prompts: list[list[int]], on_reply: OnReply | None = None) -> list[Sampled]:
        """A batch whose cache does not fit on the GPU is sampled in halves."""
        return self._sample_rows(prompts, range(len(prompts)), on_reply)

    def _sample_rows(self, prompts: list[list[int]], rows: range, on_reply: OnReply | None) -> list[Sampled]:
        replies = _Replies(rows, self._config.eos_token_id, on_reply)
        try:
            return self._sample([prompts[row] for row in rows], replies)
        except torch.OutOfMemoryError:
            # A reply that has been handed on can't be sampled again.
            if len(rows) == 1 or (on_reply and replies.ended):
                raise
        finally:
            self._logprobs.clear()
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        return [reply for half in halves for reply in self._sample_rows(prompts, half, on_reply)]

    def _sample(self, prompts: list[list[int]], replies: "_Replies") -> list[Sampled]:
        width = _rounded_up(max(map(len, prompts)))
        # Else transformers makes each cache as long as the longest so far, and every token reads it all.
        self.model._previous_max_cache_length = _rounded_up(width + self._config.max_new_tokens)
        self.model.generate(
            **left_padded(prompts, width, self._config.pad_token_id, self.model.device),
            generation_config=self._config,
            stopping_criteria=StoppingCriteriaList([self._logprobs]),
            streamer=replies,
        )
        logprobs = torch.cat(self._logprobs.columns, dim=1).tolist()
        return [Sampled(ids, row[: len(ids)]) for ids, row in zip(replies.ids, logprobs, strict=True)]


class _Replies(BaseStreamer):
    """Collects each row's tokens up to its stop token, and hands the reply on as soon as that comes."""

    def __init__(self, rows: range, stop_ids: Collection[int], on_reply: OnReply | None) -> None:
        self.ids: list[list[int]] = [[] for _ in rows]
        self.ended: set[int] = set()
        self._rows = rows
        self._stop_ids = stop_ids
        self._on_reply = on_reply

    def put(self, value: torch.Tensor) -> None:
        # The prompts come first, as a matrix.
        if value.ndim > 1:
            return
        for row, ids, token in zip(self._rows, self.ids, value.tolist(), strict=True):
            if row not in self.ended:
                ids.append(token)
                if token in self._stop_ids:
                    self.ended.add(row)
                    if self._on_reply:
                        self._on_reply(row, ids)

    def end(self) -> None:
        pass


class _Logprobs(StoppingCriteria):
    """Notes each sampled token's log-probability, and stops nothing.

    `generate` can only return the logits of all steps, which would take more memory than the model.
    """

    def __init__(self, temperature: float) -> None:
        self._temperature = temperature
        self.clear()

    def clear(self) -> None:
        self.columns: list[torch.Tensor] = []
        self._logits = torch.empty(0)

    def keep_logits(self, model: Any, inputs: Any, output: Any) -> None:
        self._logits = output.logits

    def __call__(self, input_ids: torch.Tensor, *_: Any, **__: Any) -> Any:
        logprobs = (self._logits[:, -1].float() / self._temperature).log_softmax(-1)
        self.columns.append(logprobs.gather(1, input_ids[:, -1:]))
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)


def _grouped_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any = None, **options: Any
) -> tuple[torch.Tensor, None]:
    """Under compilation, transformers copies the cache's keys and values for each head that shares them.

    For one new token there is no need: the heads of a group can stand as that many queries of one head.
    """
    mask = options.pop("attention_mask", mask)
    rows, heads, tokens, _ = query.shape
    unusual = any(options.get(name) is not None for name in ("softcap", "position_bias"))
    if tokens > 1 or unusual or (mask is not None and mask.shape[1] > 1):
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    grouped = query.reshape(rows, key.shape[1], heads // key.shape[1], -1)
    attended = torch.nn.functional.scaled_dot_product_attention(
        grouped, key, value, attn_mask=mask, scale=options.get("scaling")
    )
    return attended.reshape(rows, 1, heads, -1), None


def _adapted_weight(layer: Any) -> torch.Tensor:
    return layer.get_param() if isinstance(layer, ParamWrapper) else layer.get_base_layer().weight


def _rounded_up(tokens: int) -> int:
    return -(-tokens // _LENGTH_STEP) * _LENGTH_STEP


AttentionInterface.register(_ATTENTION, _grouped_attention)
AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
