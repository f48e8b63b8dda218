"""Runs a command, then prints a line with its CPU seconds and its peak memory in KiB.

A process's peak starts at that of whichever started it, so this small one starts the command.
"""

import resource
import subprocess
import sys

if __name__ == "__main__":
    status = subprocess.call(sys.argv[1:])
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
    sys.exit(status)
