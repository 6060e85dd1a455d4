"""Utilities shared by the benchmarks."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil

DATA_DIRECTORY = Path(os.environ.get("PIGBRIDGE_DATA", "../shared/data"))


def require_data(name):
    """Return the path of a file or directory in the benchmark data. If it is missing, skip the benchmark by exiting."""
    if not (DATA_DIRECTORY / name).exists():
        print(f"Skipped: {DATA_DIRECTORY / name} is missing. Set PIGBRIDGE_DATA to the data directory.")
        sys.exit(0)
    return DATA_DIRECTORY / name


def print_table(title, rows, digits=2):
    """Print `rows`, a DataFrame or a list of dicts, rounded to `digits` decimal places."""
    print(f"\n{title}\n{pd.DataFrame(rows).round(digits).to_string(index=False)}", flush=True)


def measure_python_process(*arguments, exit_codes=(0,)):
    """Run Python with `arguments`, and return its wall time (`seconds`) and peak resident memory (`peak_mb`)."""
    start_s = time.perf_counter()
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak_bytes = 0
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.02)
    assert process.returncode in exit_codes
    return {"seconds": time.perf_counter() - start_s, "peak_mb": peak_bytes / 1e6}
