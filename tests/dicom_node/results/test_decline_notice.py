from dataclasses import replace

from pydicom import dcmread, uid
from pydicom.encaps import encapsulate

from dicom_node.io.dicom_file import ObjectType
from dicom_node.results.decline_notice import write_decline_notice
from dicom_node.results.provenance import Provenance
from tests.dicom_node.results import readback
from tests.dicom_node.results.cases import PROVENANCE, make_photograph_case


def test_write_decline_notice_undecodable_pixels_states_reason(tmp_path):
    path = make_photograph_case(tmp_path).source.path
    original = dcmread(path)
    original.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    original.PixelData = encapsulate([b"no JPEG at all"])
    original.save_as(path)
    files = write_decline_notice(
        path, "Pixels of 900 µm are implausible.", Provenance(()), tmp_path
    )
    image, report = readback.filter_by_object_type(files, ObjectType.NOTICE)
    assert ("reason", "Pixels of 900 um are implausible.") in readback.read_text_items(report)
    assert image.SeriesDescription == "Not analysed (series 1)"
    assert image.SourceImageSequence[0].ReferencedSOPInstanceUID == original.SOPInstanceUID
    assert image.pixel_array.max() > 200


def test_write_decline_notice_revision_names_predecessor(tmp_path):
    case = make_photograph_case(tmp_path)

    def get_predecessor(file):
        (study,) = dcmread(file.path).PredecessorDocumentsSequence
        ((instance,),) = (s.ReferencedSOPSequence for s in study.ReferencedSeriesSequence)
        return instance.ReferencedSOPInstanceUID

    first = write_decline_notice(case.source.path, "3 of 9 received.", PROVENANCE, tmp_path / "1")
    second = case.write(tmp_path / "2", replace(PROVENANCE, revision=2, predecessors=tuple(first)))
    assert get_predecessor(second[2]) == first[1].sop_uid
    provenance = replace(PROVENANCE, revision=3, predecessors=tuple(second))
    third = write_decline_notice(case.source.path, "A repeated depth.", provenance, tmp_path / "3")
    assert get_predecessor(third[1]) == second[2].sop_uid
