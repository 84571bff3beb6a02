"""Builds an untrained chat model, small enough to try a training run in seconds with no download."""

from collections.abc import Iterable
from pathlib import Path

import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

TURN_START, TURN_END = "<|im_start|>", "<|im_end|>"
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
_HEAD_WIDTH = 16


def build_tiny_model(
    folder: Path,
    phrases: Iterable[str] = (),
    *,
    width: int = 32,
    layers: int = 2,
    window: int = 8192,
    seed: int = 0,
) -> str:
    """Saves a Llama and a tokenizer with one token for each byte and one for each of `phrases`.

    Returns the name to load them by. Long phrases make prompts and replies a few tokens long.
    """
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens([TURN_START, TURN_END])
    core.add_tokens([AddedToken(text, normalized=False) for text in ("user", "assistant", *phrases) if text])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token=TURN_END, pad_token=TURN_END, chat_template=CHAT_TEMPLATE
    )
    config = LlamaConfig.from_dict(
        {
            "vocab_size": len(tokenizer),
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "num_hidden_layers": layers,
            "num_attention_heads": width // _HEAD_WIDTH,
            "max_position_embeddings": window,
            "bos_token_id": None,
            "eos_token_id": tokenizer.eos_token_id,
        }
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
