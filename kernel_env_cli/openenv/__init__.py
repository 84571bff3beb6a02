"""`kernel-env openenv`: the environments, served in OpenEnv's protocol."""
