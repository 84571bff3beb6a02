"""Code generated from proto/kernel_env/v1 by `make proto`."""
