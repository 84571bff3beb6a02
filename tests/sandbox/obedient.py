"""A fork server's module whose children run whatever Python they are sent, and reply with `reply`."""

import os


def warm_up():
    exec(os.environ.get("WARM_UP", ""), {"os": os})


def serve(channel):
    while True:
        scope = {"channel": channel, "os": os, "reply": b""}
        exec(channel.receive(), scope)
        reply = scope["reply"]
        channel.send(reply if isinstance(reply, bytes) else str(reply).encode())
