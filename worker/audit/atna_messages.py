"""Records as DICOM audit messages (PS3.15 A.5)."""

from base64 import b64encode
from dataclasses import dataclass
from enum import Enum
from ipaddress import ip_address
from xml.etree.ElementTree import Element, SubElement, tostring

from db.audit.events import NODE_ACTOR, Action, AuditOutcome
from db.audit.tables import AuditRecord
from worker.audit.aggregation import RecordGroup

_PRIVATE_SCHEME = "99DERMNODE"


class Code(Enum):
    """PS3.16, CID 400 to 405."""

    APPLICATION_ACTIVITY = "110100", "Application Activity"
    AUDIT_LOG_USED = "110101", "Audit Log Used"
    BEGIN_TRANSFERRING = "110102", "Begin Transferring DICOM Instances"
    ACCESSED = "110103", "DICOM Instances Accessed"
    TRANSFERRED = "110104", "DICOM Instances Transferred"
    STUDY_DELETED = "110105", "DICOM Study Deleted"
    EXPORT = "110106", "Export"
    SECURITY_ALERT = "110113", "Security Alert"
    USER_AUTHENTICATION = "110114", "User Authentication"
    START = "110120", "Application Start"
    STOP = "110121", "Application Stop"
    LOGIN = "110122", "Login"
    LOGOUT = "110123", "Logout"
    NODE_AUTHENTICATION = "110126", "Node Authentication"
    SECURITY_CONFIGURATION = "110129", "Security Configuration"
    SOFTWARE_CONFIGURATION = "110131", "Software Configuration"
    AUDIT_RECORDING_STOPPED = "110133", "Audit Recording Stopped"
    USER_SECURITY_CHANGED = "110137", "User security Attributes Changed"
    APPLICATION = "110150", "Application"
    DESTINATION = "110152", "Destination Role ID"
    SOURCE = "110153", "Source Role ID"
    DESTINATION_MEDIA = "110154", "Destination Media"
    URI = "110037", "URI"
    STUDY_UID = "110180", "Study Instance UID"


@dataclass(frozen=True)
class _EventCoding:
    event: Code | None = None
    """None where DICOM has no such event: the action then names it, in the private scheme."""
    action: str = "E"
    """Create, Read, Update, Delete or Execute."""
    type: Code | None = None
    node_role: Code | None = None
    peer_role: Code | None = None


_RECEIVED = _EventCoding(Code.TRANSFERRED, "C", None, Code.DESTINATION, Code.SOURCE)
_RECEIVED_AGAIN = _EventCoding(Code.TRANSFERRED, "U", None, Code.DESTINATION, Code.SOURCE)
_SENT = _EventCoding(Code.TRANSFERRED, "R", None, Code.SOURCE, Code.DESTINATION)
_EXPORTED = _EventCoding(Code.EXPORT, "R", None, Code.SOURCE, Code.DESTINATION)
_READ = _EventCoding(Code.ACCESSED, "R")
_RECONFIGURED = _EventCoding(Code.SECURITY_ALERT, "E", Code.SOFTWARE_CONFIGURATION)
_USERS_CHANGED = _EventCoding(Code.SECURITY_ALERT, "E", Code.USER_SECURITY_CHANGED)
_CODINGS: dict[str, _EventCoding] = {
    Action.START: _EventCoding(Code.APPLICATION_ACTIVITY, "E", Code.START, Code.APPLICATION),
    Action.STOP: _EventCoding(Code.APPLICATION_ACTIVITY, "E", Code.STOP, Code.APPLICATION),
    Action.SETTINGS: _RECONFIGURED,
    Action.RECEIVE: _RECEIVED,
    Action.IGNORE: _RECEIVED,
    Action.DUPLICATE: _RECEIVED_AGAIN,
    Action.CORRECT: _RECEIVED_AGAIN,
    Action.REFUSE: _EventCoding(Code.SECURITY_ALERT, "E", Code.NODE_AUTHENTICATION),
    Action.ANALYSE: _READ,
    Action.DECLINE: _READ,
    Action.SEND: _EventCoding(Code.BEGIN_TRANSFERRING, "E", None, Code.SOURCE, Code.DESTINATION),
    Action.DELIVER: _SENT,
    Action.PARK: _SENT,
    Action.REMOVE: _EventCoding(Code.STUDY_DELETED, "D"),
    Action.BACKUP: _EXPORTED,
    Action.RESTORE: _RECONFIGURED,
    Action.ADD_MODEL: _RECONFIGURED,
    Action.ACTIVATE_MODEL: _RECONFIGURED,
    Action.ADD_USER: _USERS_CHANGED,
    Action.REMOVE_USER: _USERS_CHANGED,
    Action.LOGIN: _EventCoding(Code.USER_AUTHENTICATION, "E", Code.LOGIN),
    Action.LOGOUT: _EventCoding(Code.USER_AUTHENTICATION, "E", Code.LOGOUT),
    Action.VIEW: _READ,
    Action.DOWNLOAD: _EXPORTED,
    Action.MARK: _EventCoding(Code.ACCESSED, "U"),
    Action.EXPORT_MARKS: _EXPORTED,
    Action.READ_AUDIT: _EventCoding(Code.AUDIT_LOG_USED, "R"),
    Action.EXPORT_AUDIT: _EXPORTED,
    Action.ALARM: _EventCoding(Code.SECURITY_ALERT, "E", Code.AUDIT_RECORDING_STOPPED),
    Action.NEW_KEY: _EventCoding(Code.SECURITY_ALERT, "E", Code.SECURITY_CONFIGURATION),
}


def build_audit_message(group: RecordGroup, ae_title: str) -> str:
    """Return the group as one AuditMessage XML element, on one line."""
    record = group.last
    coding = _CODINGS.get(record.action, _EventCoding())
    if record.action == Action.REFUSE and record.study_uid:
        coding = _RECEIVED  # an instance was refused, not an association
    message = Element("AuditMessage")
    _add_event_identification(message, group, coding)
    _add_participants(message, record, coding, ae_title)
    source = SubElement(message, "AuditSourceIdentification", AuditSourceID=ae_title)
    SubElement(source, "AuditSourceTypeCode", {"csd-code": "4"})  # an application server
    if record.action in (Action.READ_AUDIT, Action.EXPORT_AUDIT):
        uri = f"urn:dermnode:audit:{ae_title.replace(' ', '%20')}"
        _add_object(message, uri, "Security Audit Log", "2", "13", ("12", "URI", "RFC-3881"))
    if record.study_uid:
        _add_study(message, group)
    if record.patient_id:
        patient = record.patient_id + (f"^^^{record.issuer}" if record.issuer else "")
        name = record.patient_name or patient
        _add_object(message, patient, name, "1", "1", ("2", "Patient Number", "RFC-3881"))
    return tostring(message, encoding="unicode")


def _add_event_identification(message: Element, group: RecordGroup, coding: _EventCoding) -> None:
    record = group.last
    event = SubElement(
        message,
        "EventIdentification",
        EventActionCode=coding.action,
        EventDateTime=record.time.isoformat(timespec="milliseconds"),
        EventOutcomeIndicator="0" if record.outcome == AuditOutcome.SUCCESS else "4",
    )
    private_code = (record.action, record.action, _PRIVATE_SCHEME)
    _add_code(event, "EventID", *(coding.event.value if coding.event else private_code))
    if coding.type:
        _add_code(event, "EventTypeCode", *coding.type.value)
    _add_code(event, "EventTypeCode", *private_code)
    description = f"record {record.id}"
    if group.count > 1:
        description = f"{group.count} records from {group.first.id} to {record.id}; the last"
    detail = f": {record.detail}" if record.detail else ""
    SubElement(event, "EventOutcomeDescription").text = description + detail


def _add_participants(
    message: Element, record: AuditRecord, coding: _EventCoding, ae_title: str
) -> None:
    def add_participant(
        name: str, is_requestor: bool, role: Code | None, **attributes: str
    ) -> Element:
        attributes = {"UserID": name, "UserIsRequestor": str(is_requestor).lower(), **attributes}
        participant = SubElement(message, "ActiveParticipant", attributes)
        if role:
            _add_code(participant, "RoleIDCode", *role.value)
        return participant

    is_by_user = record.actor not in (NODE_ACTOR, record.peer)
    is_by_peer = not is_by_user and (
        coding.peer_role is Code.SOURCE or record.action == Action.REFUSE
    )
    add_participant(
        ae_title,
        not is_by_user and not is_by_peer,
        coding.node_role,
        AlternativeUserID=f"AETITLES={ae_title}",
    )
    name, _, address = record.peer.rpartition("@")
    access_point = _build_access_point(address)
    if is_by_user:
        add_participant(
            record.actor, True, None if name else coding.peer_role, **({} if name else access_point)
        )
    if name or (record.peer and not (is_by_user and access_point)):
        add_participant(name or record.peer, is_by_peer, coding.peer_role, **access_point)
    if coding.event is Code.EXPORT:
        medium = SubElement(
            add_participant("file", False, Code.DESTINATION_MEDIA), "MediaIdentifier"
        )
        _add_code(medium, "MediaType", *Code.URI.value)


def _build_access_point(address: str) -> dict[str, str]:
    try:
        return {"NetworkAccessPointID": str(ip_address(address)), "NetworkAccessPointTypeCode": "2"}
    except ValueError:
        return {}


def _add_study(message: Element, group: RecordGroup) -> None:
    record = group.last
    study = _add_object(message, record.study_uid, record.study_uid, "2", "3", Code.STUDY_UID.value)
    if group.count == 1:  # those of a whole transfer differ from record to record
        for name in ("series_uid", "job_id", "model_sha256", "input_sha256", "result_sha256"):
            if value := getattr(record, name):
                encoded = b64encode(str(value).encode()).decode()
                SubElement(study, "ParticipantObjectDetail", type=name, value=encoded)
    if record.accession:
        description = SubElement(study, "ParticipantObjectDescription")
        SubElement(description, "Accession", Number=record.accession)


def _add_object(
    message: Element, identifier: str, name: str, type: str, role: str, id_type: tuple[str, ...]
) -> Element:
    element = SubElement(
        message,
        "ParticipantObjectIdentification",
        ParticipantObjectID=identifier,
        ParticipantObjectTypeCode=type,
        ParticipantObjectTypeCodeRole=role,
    )
    _add_code(element, "ParticipantObjectIDTypeCode", *id_type)
    SubElement(element, "ParticipantObjectName").text = name
    return element


def _add_code(parent: Element, tag: str, code: str, text: str, scheme: str = "DCM") -> None:
    SubElement(parent, tag, {"csd-code": code, "codeSystemName": scheme, "originalText": text})
