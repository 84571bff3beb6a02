"""Runs a module on tensors without data, and writes down what it would do on a GPU."""
