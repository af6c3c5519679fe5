"""Every check and timing that needs a GPU, but for the P12 record.

    python -m benchmarks.gpu DATASET [--epochs 30]

DATASET and the flags go to the `pretrain` benchmark. Nothing else should be using the card.
"""

import subprocess
import sys

import torch


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU here.")
    steps = (
        ["pytest", "tests/model/test_attention.py", "tests/model/test_encoder.py"],
        ["benchmarks.encoder"],
        ["benchmarks.pretrain", *sys.argv[1:]],
    )
    # A failed step does not stop the rest, since time on a GPU is scarce.
    failed = [step[0] for step in steps if subprocess.call([sys.executable, "-um", *step])]
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
