"""A training run, as `kernel-env train` makes it: the checks, the GPUs, the processes and the phases."""

from trainer.training.run import train

__all__ = ["train"]
