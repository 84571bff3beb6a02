"""One self-contained page about one run or two, and the export of their best kernels."""
