"""The env service's Prometheus metrics."""

from prometheus_client import Counter, Gauge, Histogram

RESETS = Counter("kernel_env_resets", "Episodes started", ["environment"])
STEPS = Counter("kernel_env_steps", "Turns played", ["environment"])
REPEATS = Counter("kernel_env_repeated_calls", "Resets and steps that got their first answer again")
FAILED_CALLS = Counter("kernel_env_failed_calls", "Resets and steps that ended in a status", ["code"])
CALLS = Gauge("kernel_env_calls_in_flight", "Resets and steps under way")
OPEN_EPISODES = Gauge("kernel_env_open_episodes", "Unfinished episodes in memory")
RELOADS = Counter("kernel_env_episode_reloads", "Episodes read back from the store")
COMMIT_SECONDS = Histogram(
    "kernel_env_store_commit_seconds",
    "Time to write one group of turns",
    buckets=(0.001, 0.004, 0.016, 0.064, 0.25, 1, 4),
)
KERNEL_STAGES = Counter(
    "kernel_env_kernel_steps", "Kernel turns by stage, the precheck's included", ["stage"]
)
