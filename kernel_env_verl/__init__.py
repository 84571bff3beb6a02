"""Trains on kernel-env's environments with verl.

- `rows`: a task as a row of verl's Parquet, which `kernel-env verl` writes.
- `reward`: a reward function, for single replies.
- `agent_loop`: whole episodes, with feedback between the turns. Only this module imports verl.
"""
