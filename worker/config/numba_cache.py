"""Where numba keeps compiled kernels. Its default, beside the code, is often not writable."""

import os
from pathlib import Path


def set_numba_cache_directory(data_dir: Path) -> None:
    """Use `data_dir/cache` if `data_dir` exists. Call before numba is imported."""
    if data_dir.is_dir():
        os.environ.setdefault("NUMBA_CACHE_DIR", str(data_dir / "cache"))
