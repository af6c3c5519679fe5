"""Settings of the native libraries under torch, which only the environment can give them."""

import os
from typing import Final

# An OpenMP thread that waits for another spins this many times before it sleeps. The usual 300,000
# hold a core for milliseconds, while the thread that is waited for may be waiting for that core.
_SPINS: Final = 1000
# oneDNN compiles a kernel of about 0.7 MiB for each shape of matrix product, and most batches have
# new shapes. It and torch's wrapper of it would each keep the last 1,024.
_KERNELS: Final = 256


def set_native_defaults() -> None:
    """Fill in what the user has not set. OpenMP reads its setting once, when torch loads it."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPINS))
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, str(_KERNELS))
