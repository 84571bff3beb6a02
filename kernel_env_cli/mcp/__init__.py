"""`kernel-env mcp`: the tasks and the evaluator, as tools for coding agents."""
