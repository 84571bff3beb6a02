"""The `kernel-env` command."""
