import os
import subprocess
import sys
import time

import torch


def best_time(work, repeats=3):
    """Seconds for the fastest of a few calls, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


# A child inherits its parent's peak memory, so a small process stands between this one and the one measured.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
assert not done.returncode, done.stderr
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def process(*command, repeats=3, before=lambda: None, **environment):
    """Seconds and peak megabytes of a whole process: the fastest of a few runs."""
    results = []
    for _ in range(repeats):
        before()
        arguments = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
        results.append(tuple(map(float, subprocess.check_output(arguments, env=os.environ | environment).split())))
    return min(results)


def table(title, rows):
    print(f"\n{title}")
    widths = [max(len(str(row[column])) for row in rows) for column in range(len(rows[0]))]
    for first, *others in rows:
        print(
            f"  {first:{widths[0]}}",
            *(f"{cell:>{width}}" for cell, width in zip(others, widths[1:], strict=True)),
            sep="  ",
            flush=True,
        )
