"""The receiver's resource limits and their defaults. Imports no DICOM library."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ScpLimits:
    """An instance or association that exceeds one of these is refused."""

    max_instance_bytes: int = 2 * 10**9
    max_pixels: int = 10**9
    """Rows times columns times frames."""
    max_frames: int = 2000
    max_associations: int = 32
    min_free_bytes: int = 10**9
    idle_timeout_s: float = 300
