"""Stops ext4 file systems as a power cut would: nothing that they have not synced reaches their disks.

Usage: power_cut.py MOUNT_POINT...
"""

import fcntl
import os
import sys

# From linux/ext4.h.
EXT4_IOC_SHUTDOWN = 0x8004587D
EXT4_GOING_FLAGS_NOLOGFLUSH = 2


def cut(mount_points: list[str]) -> None:
    # Opened first, so that the cuts follow each other as closely as they can.
    roots = [os.open(path, os.O_RDONLY | os.O_DIRECTORY) for path in mount_points]
    for root in roots:
        fcntl.ioctl(root, EXT4_IOC_SHUTDOWN, EXT4_GOING_FLAGS_NOLOGFLUSH.to_bytes(4, sys.byteorder))


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        if not os.path.ismount(argument):
            sys.exit(f"{argument} is not a mount point, and the file system around it must not be stopped")
    cut(sys.argv[1:])
