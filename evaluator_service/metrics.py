"""The real evaluator's Prometheus metrics."""

from prometheus_client import Counter

GPU_BUSY_SECONDS = Counter("kernel_env_gpu_busy_seconds", "Time that a GPU was held for a job", ["gpu"])
RUNNER_RESTARTS = Counter("kernel_env_runner_restarts", "Runners replaced after a fault or hang", ["gpu"])
RETAKES = Counter("kernel_env_timing_retakes", "Jobs run again because another process used the GPU", ["gpu"])
CACHE_LOOKUPS = Counter("kernel_env_cache_lookups", "Look-ups in the disk cache", ["kind", "result"])
