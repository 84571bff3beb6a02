"""An episode's text, as the page's "Turn by turn" reads it."""

import re
from dataclasses import asdict

from trainer.run.episodes import Episode, LoggedTurn

_ALWAYS_KEPT_CHARS = 2000
_PYTHON_LINE = re.compile(
    r"^[ \t]*(import [\w.]+( as \w+)?\s*$|from [\w.]+ import |(def|class) \w+[(:])", re.MULTILINE
)


def transcript(episode: Episode, kept_share: float) -> dict[str, object]:
    """Replies and thinking keep `kept_share` of their length. Prompt, code and feedback stay whole."""
    return {
        "system": episode.system,
        "prompt": episode.prompt,
        "error": episode.error,
        "outOfContext": episode.out_of_context,
        "turns": [_turn(turn, kept_share) for turn in episode.turns],
    }


def _turn(turn: LoggedTurn, kept_share: float) -> dict[str, object]:
    # The reply nearly always holds the code, so the page gets the code once and joins these around it.
    code = turn.code if _has_code(turn) else ""
    around_code = turn.completion.split(code, 1) if code else [turn.completion]
    return {
        "replyParts": [_shorten(part, kept_share) for part in around_code],
        "reasoning": _shorten(turn.reasoning, kept_share),
        "code": code,
        "feedback": turn.feedback,
        "reward": turn.reward,
        "rewardParts": turn.reward_parts,
        "speedup": turn.speedup,
        "kernelbench": turn.kernelbench and asdict(turn.kernelbench),
        "truncated": turn.truncated,
        "suspicious": turn.suspicious,
        "finishReason": turn.finish_reason,
        "toolCalls": turn.tool_calls,
        "usage": turn.usage and asdict(turn.usage),
    }


def _has_code(turn: LoggedTurn) -> bool:
    """A reply with no fence is judged whole, so a turn's `code` can be mere prose."""
    is_whole_reply = turn.stage == "format" and turn.completion.rstrip().endswith(turn.code.strip())
    return not is_whole_reply or bool(_PYTHON_LINE.search(turn.code))


def _shorten(text: str, kept_share: float) -> str:
    kept = max(_ALWAYS_KEPT_CHARS, int(len(text) * kept_share))
    if len(text) <= kept:
        return text
    half = kept // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters are only in the log ...]\n{text[-half:]}"
