"""kernel-env's environments for the verifiers library. Needs the `verifiers` extra.

verifiers finds a taskset and its environment in the `__all__` of a top-level package, which is why this is
one: its id is `kernel-env-verifiers`.
"""

from kernel_env_verifiers.environment import EpisodeEnv, ServiceTaskset

__all__ = ["EpisodeEnv", "ServiceTaskset"]
