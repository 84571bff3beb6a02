"""Files that are copied into each export. They may import torch and each other, and nothing of kernel-env."""
