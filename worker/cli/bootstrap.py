"""What a command does before it imports the models."""

from pathlib import Path

from worker.config.loader import load_settings
from worker.config.numba_cache import set_numba_cache_directory
from worker.config.schema import Settings


def load_batch_settings(config: Path | None, cores: int | None) -> Settings:
    """Load the settings, with `cores` as `threads`, and set numba's cache. Creates no directory."""
    settings = load_settings(config, threads=cores)
    set_numba_cache_directory(settings.data_dir)
    return settings
