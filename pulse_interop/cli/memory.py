"""A setting of the whole process, which a command may make and a Python call may not."""


def reuse_freed_memory() -> None:
    """Keep glibc from returning each large array to the kernel, which must then clear it again."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        top_pad, mmap_threshold = -2, -3
        for setting, size in ((top_pad, 64 << 20), (mmap_threshold, 32 << 20)):
            ctypes.CDLL(None).mallopt(setting, size)
