"""A fork server's module whose children run whatever Python they are sent, and reply with `reply`."""

import os


def warm_up():
    if message := os.environ.get("FAIL_WARM_UP"):
        raise RuntimeError(message)


def serve(channel):
    while True:
        scope = {"channel": channel, "os": os, "reply": b""}
        exec(channel.receive(), scope)
        reply = scope["reply"]
        channel.send(reply if isinstance(reply, bytes) else str(reply).encode())
