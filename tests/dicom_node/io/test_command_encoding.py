from io import BytesIO

from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.uid import UID
from pynetdicom.dimse_messages import C_STORE_RQ, C_STORE_RSP
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import create_file_meta, encode, encode_file_meta

from dicom_node.io import command_encoding

uids = st.integers(1, 2**128).map(lambda number: UID(f"2.25.{number}"))
shorts = st.integers(0, 0xFFFF)
seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def encode_with_pynetdicom(message, sop_class, sop_uid, **parameters):
    primitive = C_STORE()
    primitive.AffectedSOPClassUID, primitive.AffectedSOPInstanceUID = sop_class, sop_uid
    for name, value in parameters.items():
        setattr(primitive, name, value)
    message.primitive_to_message(primitive)
    return encode(message.command_set, True, True)


@seeded
@given(shorts, uids, uids)
def test_encode_store_request_matches_pynetdicom(number, sop_class, sop_uid):
    assert command_encoding.encode_store_request(
        number, sop_class, sop_uid
    ) == encode_with_pynetdicom(
        C_STORE_RQ(), sop_class, sop_uid, MessageID=number, Priority=0, DataSet=BytesIO()
    )


@seeded
@given(shorts, uids, uids, shorts, st.integers(0, 64))
def test_encode_store_response_matches_pynetdicom(number, sop_class, sop_uid, status, length):
    comment = "x" * length
    expected = {"MessageIDBeingRespondedTo": number, "ErrorComment": comment or None}
    assert command_encoding.encode_store_response(
        number, sop_class, sop_uid, status, comment
    ) == encode_with_pynetdicom(C_STORE_RSP(), sop_class, sop_uid, Status=status, **expected)


@seeded
@given(uids, uids, uids)
def test_encode_file_meta_matches_pydicom(sop_class, sop_uid, syntax):
    meta = create_file_meta(
        sop_class_uid=sop_class,
        sop_instance_uid=sop_uid,
        transfer_syntax=syntax,
        implementation_uid=command_encoding.IMPLEMENTATION_CLASS_UID,
        implementation_version=command_encoding.IMPLEMENTATION_VERSION,
    )
    expected = bytes(128) + b"DICM" + encode_file_meta(meta)
    assert command_encoding.encode_file_meta(sop_class, sop_uid, syntax) == expected


def test_store_response_long_comment_drops_whole_words():
    prefix = "x" * 56
    response = command_encoding.encode_store_response(
        1, "1.2", "1.3", 0xC000, f"{prefix} 2,355,200 bytes"
    )
    assert f"{prefix}... ".encode() in response
    assert b"2," not in response
