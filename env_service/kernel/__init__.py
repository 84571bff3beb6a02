"""The kernel environment: a PyTorch module goes out, and a Triton version of it is judged."""
