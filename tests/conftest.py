import os

# Tests run side by side on small tensors, where torch's threads only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
