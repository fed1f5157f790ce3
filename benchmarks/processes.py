"""The memory and CPU time of a process tree, read from /proc."""

import os
import re
from pathlib import Path


def list_process_tree(pid: int) -> list[int]:
    child_lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in child_lists for child in path.read_text().split()]
    return [pid, *(descendant for child in children for descendant in list_process_tree(child))]


def get_memory_mb(pid: int) -> float:
    """Return the proportional set size of a process tree: shared pages count once."""
    rollups = "".join(
        Path(f"/proc/{process_id}/smaps_rollup").read_text()
        for process_id in list_process_tree(pid)
    )
    return sum(map(int, re.findall(r"(?m)^Pss: +(\d+) kB", rollups))) * 1024 / 1e6


def get_cpu_time_s(pid: int) -> float:
    fields = [
        Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2]
        for process_id in list_process_tree(pid)
    ]
    return sum(sum(map(int, line.split()[11:13])) for line in fields) / os.sysconf("SC_CLK_TCK")
