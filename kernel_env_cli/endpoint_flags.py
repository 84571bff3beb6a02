"""The flags of the commands that ask a model behind an OpenAI-compatible endpoint."""

import json
import os
import sys
from typing import Annotated

import typer
from typer import Option

RETRIES, TIMEOUT_S = 6, 1800
BASE_URL = Option(metavar="URL", help="An OpenAI-compatible API, such as http://127.0.0.1:8000/v1.")

Temperature = Annotated[float | None, Option(min=0, metavar="T", help="[default: the endpoint's]")]
MaxTokens = Annotated[int | None, Option(min=1, metavar="N", help="In one reply. [default: the endpoint's]")]
ExtraBody = Annotated[str | None, Option(metavar="JSON", help="More fields for each request.")]
RequestsPerMinute = Annotated[
    float | None, Option(min=0.01, metavar="N", help="Space out the requests to the endpoint.")
]
Retries = Annotated[int, Option(min=0, metavar="N", help="Of a request that failed.")]
Timeout = Annotated[float, Option(min=0.01, metavar="SECONDS", help="For one reply.")]
ApiKeyEnv = Annotated[
    str | None,
    Option(
        metavar="VARIABLE",
        help="The environment variable that holds the API key. "
        "[default: OPENAI_API_KEY, over HTTPS or to this machine only]",
    ),
]
NormalFinish = Annotated[
    list[str] | None,
    Option(metavar="REASON|none", help="One more finish_reason that ends a whole reply. May be repeated."),
]


def finish_reasons(given: list[str] | None) -> tuple[str, ...] | None:
    """What --normal-finish gave, as `Settings` holds it."""
    return tuple(sorted({reason.lower() for reason in given or ()})) or None


def api_key(base_url: str, variable: str | None) -> str:
    """The key to send. Tells the user if one is held back."""
    from trainer.scoring.connection import KEY_VARIABLE, api_key_for

    key = api_key_for(base_url, variable)
    if not key and os.environ.get(KEY_VARIABLE, "").strip():
        print(
            f"{KEY_VARIABLE} is not sent, since it would cross the network as plain HTTP. "
            f"To send it anyway, give --api-key-env {KEY_VARIABLE}.",
            file=sys.stderr,
        )
    return key


def json_object(text: str | None) -> dict[str, object]:
    """What --extra-body gave."""
    try:
        value = json.loads(text or "{}")
    except ValueError as error:
        raise typer.BadParameter(f"not JSON: {error}", param_hint="--extra-body") from None
    if not isinstance(value, dict):
        raise typer.BadParameter('give an object, such as {"top_p": 0.9}', param_hint="--extra-body")
    return value
