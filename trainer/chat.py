"""Turns conversations into token ids, and sampled ids into replies, by a model's chat template."""

import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jinja2 import TemplateError

from kernel_env.errors import SetupError
from kernel_env.v1.env_pb2 import Reply

Message = Mapping[str, str]

_THINK, _END_THINK = "<think>", "</think>"
_SAMPLE_REPLY = "sample-reply"
# Goes around a special token that is quoted in a message. Random, so that no text holds it.
_QUOTE = uuid.uuid4().hex


def user(text: str) -> Message:
    """A message to the model: a prompt or feedback."""
    return {"role": "user", "content": text}


def assistant(text: str) -> Message:
    """A message from the model."""
    return {"role": "assistant", "content": text}


class ChatFormat:
    """A tokenizer, or a processor that wraps one, with the arguments of its chat template."""

    def __init__(
        self, processor: Any, template_kwargs: Mapping[str, Any] | None = None, eos_ids: Iterable[int] = ()
    ) -> None:
        self.processor = processor
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.template_kwargs = dict(template_kwargs or {})
        name = self.tokenizer.name_or_path or "the tokenizer"
        if not (processor.chat_template or self.tokenizer.chat_template):
            raise SetupError(f"{name} has no chat template: use an instruction-tuned model")
        added = self.tokenizer.added_tokens_decoder
        specials = sorted((token.content for token in added.values() if token.special), key=len, reverse=True)
        self._specials = re.compile("|".join(map(re.escape, specials)) or "(?!)")
        try:
            self._opens_thinking = self._render([user("task")]).rstrip().endswith(_THINK)
            after_reply = self.feedback_ids("feedback")
        except TemplateError as error:
            raise SetupError(f"the chat template of {name} can't hold a conversation: {error}") from error
        # The template's own end of turn, which a model's generation config does not always list.
        first = next(token for token in after_reply if self.tokenizer.decode([token]).strip())
        if first not in added and self.tokenizer.eos_token_id is None:
            raise SetupError(f"{name} has no token that ends a reply")
        self.end_of_turn_id: int = first if first in added else self.tokenizer.eos_token_id
        self.stop_ids = frozenset({self.end_of_turn_id, self.tokenizer.eos_token_id, *eos_ids} - {None})

    def prompt_ids(self, messages: Sequence[Message]) -> list[int]:
        """The conversation, up to where the model's next reply starts."""
        return self._encode(self._render(messages))

    def feedback_ids(self, feedback: str, after: int | None = None) -> list[int]:
        """What a token stream gains between a reply whose last token is `after` and the next reply."""
        text = self._render([user("task"), assistant(_SAMPLE_REPLY), user(feedback)])
        ids = self._encode(text.partition(_SAMPLE_REPLY)[2])
        if not ids:
            raise TemplateError("it leaves out the model's earlier replies")
        # A reply that ended its own turn is not closed again.
        return ids[1:] if ids[0] == after else ids

    def until_stop(self, ids: Iterable[int]) -> list[int]:
        """Sampled ids up to and with the first stop token. Padding may equal a stop token."""
        kept = []
        for token in ids:
            kept.append(int(token))
            if token in self.stop_ids:
                break
        return kept

    def reply(self, ids: Sequence[int]) -> Reply:
        """What the environment is sent for these sampled ids."""
        ended = bool(ids) and ids[-1] in self.stop_ids
        text = self.tokenizer.decode(list(ids[:-1] if ended else ids), clean_up_tokenization_spaces=False)
        # The environment never sees the template's opening tag, and would take thinking for an answer.
        if self._opens_thinking and _END_THINK not in text:
            text = _THINK + text
        return Reply(text=text, truncated=not ended)

    def reply_ids(self, text: str) -> list[int]:
        """The ids that a model would sample to give this whole reply."""
        if self._opens_thinking:
            text = (
                text.removeprefix(_THINK).lstrip("\n") if _END_THINK in text else f"\n{_END_THINK}\n\n{text}"
            )
        return [*self.tokenizer.encode(text, add_special_tokens=False), self.end_of_turn_id]

    def _render(self, messages: Sequence[Message]) -> str:
        renderer = self.processor if self.processor.chat_template else self.tokenizer
        quoted = []
        for message in messages:
            text = self._specials.sub(rf"{_QUOTE}\g<0>{_QUOTE}", message["content"])
            content = text if renderer is self.tokenizer else [{"type": "text", "text": text}]
            quoted.append({"role": message["role"], "content": content})
        return renderer.apply_chat_template(
            quoted, tokenize=False, add_generation_prompt=True, **self.template_kwargs
        )

    def _encode(self, rendered: str) -> list[int]:
        """Only the template makes special tokens. Feedback that echoes `<|im_end|>` stays text."""
        return [
            token
            for index, piece in enumerate(rendered.split(_QUOTE))
            for token in self.tokenizer.encode(
                piece, add_special_tokens=False, split_special_tokens=index % 2 == 1, verbose=False
            )
        ]
