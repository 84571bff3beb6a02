"""`kernel-env evaluate`: reading candidates, asking an evaluator for verdicts, and printing them."""
