"""Writing an audit record when security-relevant settings change."""

import hashlib

from db.audit.events import Action
from db.audit.query import get_latest_settings_digest
from worker.node import Node

_AUDITED_SETTINGS = {"senders", "rules", "destinations", "retention_days", "audit"}


def record_settings(node: Node, actor: str) -> None:
    """Record the audited settings, with secrets masked, if they differ from the last record.

    They are compared by digest, since a record's detail may be truncated.
    """
    detail = node.settings.model_dump_json(include=_AUDITED_SETTINGS, exclude_defaults=True)
    digest = "" if detail == "{}" else hashlib.sha256(detail.encode()).hexdigest()
    with node.database.write() as transaction:
        if digest != get_latest_settings_digest(transaction):
            transaction.record_event(
                Action.SETTINGS, actor=actor, input_sha256=digest, detail=detail
            )
