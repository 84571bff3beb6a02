"""Turns the definitions and workloads of FlashInfer-Bench and SOL-ExecBench into ordinary tasks."""
