"""`kernel-env kernelgym`: the evaluator, served in KernelGYM's HTTP protocol."""
