"""`python train.py ...` is the same as `boxwright train ...`."""

import sys

from detection.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
