"""C-STORE statuses that dermnode returns, and errors in communication with a peer."""

from enum import IntEnum

from models.errors import DermnodeError


class StoreStatus(IntEnum):
    """PS3.4 B.2.3. No Bxxx is among them: a sender takes those to mean "stored"."""

    SUCCESS = 0x0000
    OUT_OF_RESOURCES = 0xA700
    IDENTITY_MISMATCH = 0xA900
    UNREADABLE = 0xC000
    OTHER_CONTENT = 0xC010
    OTHER_PATIENT = 0xC020


class StoreRefusedError(DermnodeError):
    """An instance is not stored. The sender receives the status and the start of the message."""

    def __init__(self, reason: str, status: StoreStatus = StoreStatus.OUT_OF_RESOURCES) -> None:
        super().__init__(reason)
        self.status = status


class PeerError(DermnodeError):
    """A peer could not be reached, or did not do what was asked."""


class NoResponseError(PeerError):
    """A file was sent and no answer came, so the peer may or may not have stored it."""


class PermanentRejectionError(PeerError):
    """The peer rejected the association permanently, so a retry cannot succeed."""
