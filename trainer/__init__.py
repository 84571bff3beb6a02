"""Plays models against the env service, to train them or to score them.

The modules at this level are the ones that users import. The folders hold the rest:

- `run/`: what every run keeps.
- `rl/`: the parts of multi-turn GRPO.
- `training/`: `kernel-env train`.
- `scoring/`: `kernel-env baseline`.
- `report/`: `kernel-env report`.
"""
