"""What only a runner with a GPU does: loading and tuning kernels, fencing memory, checking its health."""
