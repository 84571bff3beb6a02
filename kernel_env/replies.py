"""Reads what a model wrote, the same way in every environment."""


def strip_thinking(text: str) -> str:
    """What follows the last `</think>`, or nothing if a thinking block is still open."""
    answer = text.rpartition("</think>")[2]
    return "" if "<think>" in answer else answer
