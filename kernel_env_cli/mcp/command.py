"""`kernel-env mcp`."""

from kernel_env.service_options import EVALUATOR_FLAGS, JUDGING_FLAGS, ServiceOptions
from kernel_env_cli.services import with_service_flags


@with_service_flags(*JUDGING_FLAGS, *EVALUATOR_FLAGS)
def mcp(services: ServiceOptions) -> None:
    """Serve tasks and verdicts to a coding agent, over MCP on standard input and output."""
    import asyncio

    from kernel_env.logs import configure_logging
    from kernel_env_cli.mcp.server import serve

    configure_logging("warning", as_json=False)
    asyncio.run(serve(services))
