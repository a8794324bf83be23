"""`python train.py KEY=VALUE ...`, the same as `contrastive train KEY=VALUE ...`."""

import sys

from contrastive.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]], program=[sys.orig_argv[0], sys.argv[0]]))
