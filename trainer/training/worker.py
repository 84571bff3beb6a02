"""The program that `accelerate launch` runs in each training process."""

import sys
from pathlib import Path

from trainer.training.launch import work

if __name__ == "__main__":
    work(Path(sys.argv[1]))
