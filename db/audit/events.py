"""The events that the audit trail records."""

from dataclasses import dataclass
from enum import StrEnum

NODE_ACTOR = "node"
"""The actor of every action that no user requested."""


class Action(StrEnum):
    """The values are stored under the MAC, and must never change."""

    START = "start"
    STOP = "stop"
    SETTINGS = "settings"
    RECEIVE = "receive"
    DUPLICATE = "duplicate"
    CORRECT = "correct"
    IGNORE = "ignore"
    REFUSE = "refuse"
    FETCH = "fetch"
    QUEUE = "queue"
    CLAIM = "claim"
    ANALYSE = "analyse"
    DECLINE = "decline"
    HOLD = "hold"
    FAIL = "fail"
    SUPERSEDE = "supersede"
    SEND = "send"
    DELIVER = "deliver"
    PARK = "park"
    RETRY = "retry"
    RESEND = "resend"
    WITHDRAW = "withdraw"
    REMOVE = "remove"
    BACKUP = "backup"
    RESTORE = "restore"
    ADD_MODEL = "add-model"
    ACTIVATE_MODEL = "activate-model"
    ADD_USER = "add-user"
    REMOVE_USER = "remove-user"
    LOGIN = "login"
    LOGOUT = "logout"
    SEARCH = "search"
    VIEW = "view"
    DOWNLOAD = "download"
    MARK = "mark"
    EXPORT_MARKS = "export-marks"
    READ_AUDIT = "read-audit"
    EXPORT_AUDIT = "export-audit"
    ALARM = "alarm"
    NEW_KEY = "new-key"


class AuditOutcome(StrEnum):
    """Whether the action succeeded."""

    SUCCESS = "success"
    FAILURE = "failure"


@dataclass(frozen=True)
class AuditEvent:
    """The content of an audit record, before it gets its time, number and MAC."""

    action: Action
    actor: str = NODE_ACTOR
    outcome: AuditOutcome = AuditOutcome.SUCCESS
    peer: str = ""
    """A sender as AET@ADDRESS, a destination's name, or a browser's address."""
    patient_id: str = ""
    issuer: str = ""
    patient_name: str = ""
    accession: str = ""
    study_uid: str = ""
    series_uid: str = ""
    job_id: int | None = None
    model_sha256: str = ""
    input_sha256: str = ""
    """The file's SHA-256; for several files, that of their sorted digests, concatenated."""
    result_sha256: str = ""
    """Computed like `input_sha256`."""
    detail: str = ""
