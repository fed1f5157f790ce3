"""C-STORE command sets and File Meta Information.

Built as pydicom data sets they cost 40% of the time spent on a 1 MB section, so they are packed
directly. The tests compare each with the output of pydicom and pynetdicom.
"""

import textwrap

from dicom_node.io.element_encoding import encode_command_elements, encode_elements, join_elements

IMPLEMENTATION_CLASS_UID = "2.25.322200886435444274102606793966344414366"
IMPLEMENTATION_VERSION = "DERMNODE"

_STORE_REQUEST, _STORE_RESPONSE = 0x0001, 0x8001
_DATA_SET, _NO_DATA_SET = 0x0001, 0x0101
_MEDIUM_PRIORITY = 0
_MAX_COMMENT_LENGTH = 64


def encode_store_request(message_id: int, sop_class_uid: str, sop_uid: str) -> bytes:
    """Encode the command set of a C-STORE-RQ (PS3.7 9.3.1.1)."""
    return _encode_command(
        AffectedSOPClassUID=sop_class_uid,
        CommandField=_STORE_REQUEST,
        MessageID=message_id,
        Priority=_MEDIUM_PRIORITY,
        CommandDataSetType=_DATA_SET,
        AffectedSOPInstanceUID=sop_uid,
    )


def encode_store_response(
    message_id: int, sop_class_uid: str, sop_uid: str, status: int, comment: str
) -> bytes:
    """Encode the command set of a C-STORE-RSP (PS3.7 9.3.1.2), shortening `comment` to fit."""
    return _encode_command(
        AffectedSOPClassUID=sop_class_uid,
        CommandField=_STORE_RESPONSE,
        MessageIDBeingRespondedTo=message_id,
        CommandDataSetType=_NO_DATA_SET,
        Status=status,
        ErrorComment=_shorten_comment(comment),
        AffectedSOPInstanceUID=sop_uid,
    )


def encode_file_meta(sop_class_uid: str, sop_uid: str, transfer_syntax: str) -> bytes:
    """Encode the preamble and the File Meta Information (PS3.10 7.1)."""
    elements = join_elements(
        encode_elements(
            FileMetaInformationVersion=b"\0\1",
            MediaStorageSOPClassUID=sop_class_uid,
            MediaStorageSOPInstanceUID=sop_uid,
            TransferSyntaxUID=transfer_syntax,
            ImplementationClassUID=IMPLEMENTATION_CLASS_UID,
            ImplementationVersionName=IMPLEMENTATION_VERSION,
        )
    )
    group_length = join_elements(encode_elements(FileMetaInformationGroupLength=len(elements)))
    return bytes(128) + b"DICM" + group_length + elements


def _shorten_comment(comment: str) -> str:
    """One LO value. Only whole words are dropped, since part of a number is another number."""
    return textwrap.shorten(
        comment.replace("\\", "/"),
        _MAX_COMMENT_LENGTH,
        placeholder="...",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _encode_command(**values: object) -> bytes:
    elements = join_elements(encode_command_elements(**values))
    return join_elements(encode_command_elements(CommandGroupLength=len(elements))) + elements
