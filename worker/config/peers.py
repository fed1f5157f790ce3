"""Resolves a peer that a command line names."""

from pydantic import ValidationError

from dicom_node.net.peer import Peer, WebPeer
from worker.config.schema import Destination, Settings


def find_peer(settings: Settings, name: str) -> Peer | WebPeer | None:
    """Return the destination `name` with its TLS files, or the peer at that address, or None."""
    try:
        return (settings.get_destination(name) or Destination(address=name)).peer
    except ValidationError:
        return None
