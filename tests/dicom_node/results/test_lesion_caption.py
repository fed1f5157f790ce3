import pytest
from pydicom import Dataset

from dicom_node.results.lesion_caption import describe_lesion


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, []),
        ({"BodyPartExamined": "SKIN", "ImageComments": "Other text"}, []),
        ({"BodyPartExamined": "SKIN", "ImageComments": "Body site: cheek"}, ["Site: cheek."]),
        ({"TrackingID": "L2"}, ["Lesion: L2."]),
        ({"BodyPartExamined": "BACK"}, ["Site: back."]),
        (
            {"TrackingID": "L2", "BodyPartExamined": "FOREARM", "ImageLaterality": "L"},
            ["Lesion: L2. Site: forearm, left."],
        ),
        ({"TrackingID": "x" * 10_000}, [f"Lesion: {'x' * 63}…."]),
    ],
)
def test_describe_lesion_header_gives_name_and_site(attributes, expected):
    header = Dataset()
    header.update(attributes)
    assert describe_lesion(header) == expected
