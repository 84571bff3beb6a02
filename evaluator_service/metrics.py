"""The real evaluator's Prometheus metrics."""

from prometheus_client import Counter, Histogram

GPU_BUSY_SECONDS = Counter("kernel_env_gpu_busy_seconds", "Time that a GPU was held for a job", ["gpu"])
RUNNER_RESTARTS = Counter("kernel_env_runner_restarts", "Runners replaced after a fault or hang", ["gpu"])
RECOVERY_SECONDS = Histogram(
    "kernel_env_runner_recovery_seconds",
    "From a runner's end until the next one is ready",
    buckets=(0.1, 0.2, 0.5, 1, 2, 5, 10),
)
RETAKES = Counter("kernel_env_timing_retakes", "Jobs run again because the GPU was not steady", ["gpu"])
CACHE_LOOKUPS = Counter("kernel_env_cache_lookups", "Look-ups in the disk cache", ["kind", "result"])
