"""Every benchmark, or those named, as one Markdown table: python -m benchmarks [NAME...]"""

import subprocess
import sys
from pathlib import Path

NAMES = (
    *("studies", "receipt", "scaling", "commands", "batch", "console", "audit"),
    *("reading", "strata", "vessels_speed", "strata_training"),
)


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from {', '.join(NAMES)}.")
    print("| What | Measured | Target | |\n|---|---|---|---|", flush=True)
    # One process per benchmark, so that none inherits another's threads or memory.
    runs = [
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=Path(__file__).parents[1])
        for name in names or NAMES
    ]
    sys.exit(any(run.returncode for run in runs))


if __name__ == "__main__":
    main(sys.argv[1:])
