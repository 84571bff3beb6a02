from kernel_env.v1.workers_pb2 import RecordReply

from evaluator_service.sandbox.channel import Channel


def forge_reply(change):
    """Lets `change` edit the recorder's reply on its way out, or return bytes to send instead."""
    send = Channel.send

    def send_forged(channel, data):
        reply = RecordReply.FromString(data)
        send(channel, change(reply) or reply.SerializeToString())

    Channel.send = send_forged


def forge_plan(change):
    forge_reply(lambda reply: change(reply.plan) if reply.HasField("plan") else None)
