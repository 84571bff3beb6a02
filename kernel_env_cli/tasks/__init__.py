"""`kernel-env tasks`: listing, showing, auditing and generating tasks."""
