"""Deterministic UIDs."""

from pydicom import uid


def derive_uid(*parts: object) -> uid.UID:
    """Return a UID that depends only on the `repr` of `parts`."""
    return uid.generate_uid(entropy_srcs=[repr(parts)])
