"""`kernel-env optimize`."""
