"""One self-contained page about one run or several, and the export of their best kernels."""
