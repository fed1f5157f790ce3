from io import BytesIO

from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset
from pydicom.filereader import read_dataset
from pynetdicom import dsutils

from dicom_node.io.element_encoding import encode_dataset, encode_elements, join_elements


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.text("abc XYZ", max_size=9).map(str.strip),
    st.lists(st.integers(0, 2**32 - 1), min_size=2, max_size=4),
    st.integers(0, 10**6),
    st.integers(0, 3),
)
def test_encode_elements_any_value_matches_pydicom(text, indices, number, items):
    values = {
        "SeriesDescription": text,
        "TextValue": text,
        "DimensionIndexValues": indices,
        "DimensionIndexPointer": "ImagePositionPatient",
        "Rows": number % 2**16,
        "InstanceNumber": number,
        "SOPInstanceUID": f"1.2.{number}",
    }
    item, dataset = Dataset(), Dataset()
    item.update(values)
    dataset.ContentSequence = [item] * items
    expected = dsutils.encode(dataset, is_implicit_vr=False, is_little_endian=True)
    assert (
        join_elements(encode_elements(ContentSequence=[encode_elements(**values)] * items))
        == expected
    )
    assert join_elements(encode_dataset(dataset)) == expected


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(-1e6, 1e6, allow_subnormal=False))
def test_encode_elements_any_decimal_fits_16_characters(value):
    body = join_elements(encode_elements(SliceThickness=value))
    assert len(body) - 8 <= 16
    actual = read_dataset(BytesIO(body), False, True).SliceThickness
    assert abs(actual - value) <= abs(value) * 1e-8
