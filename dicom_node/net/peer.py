"""Addresses and TLS settings of other DICOM applications. Imports no DICOM library."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Tls:
    """Paths of the PEM files for one end of a TLS connection."""

    ca: Path | None = None
    """Signs the other side's certificate. On a listener, it makes client certificates required."""
    certificate: Path | None = None
    key: Path | None = None


@dataclass(frozen=True)
class Peer:
    """A DIMSE application entity."""

    ae_title: str
    host: str
    port: int
    tls: Tls | None = None

    def __str__(self) -> str:
        return f"{self.ae_title}@{self.host}:{self.port}"


@dataclass(frozen=True)
class WebPeer:
    """A DICOMweb service."""

    url: str
    authorization: str | None = field(default=None, repr=False)
    """The value of the HTTP Authorization header."""
    tls: Tls | None = None

    def __str__(self) -> str:
        return self.url
