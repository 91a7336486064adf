"""accelerate launch train_grpo.py --config FILE [--key value]..."""

import sys

from foveate.scripts.cli import main  # pyright: ignore[reportMissingImports]

if __name__ == "__main__":
    main(["train_grpo", *sys.argv[1:]])
