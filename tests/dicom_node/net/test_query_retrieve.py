"""Archives that misbehave. A real one is in test_orthanc_interop.py."""

from datetime import date, timedelta
from fnmatch import fnmatch
from itertools import islice

import pytest
from pydicom import Dataset, uid
from pynetdicom import evt

from dicom_node.net import study_search
from dicom_node.net.query_retrieve import (
    FIND,
    AmbiguousPatientError,
    SeriesMatch,
    TruncatedResponseError,
    find_series,
    get_series,
)
from dicom_node.net.status import PeerError
from tests.support.dicom_peers import run_recording_scp, run_scripted_pacs

FIRST_DAY = date(2024, 1, 1)


def build_row(study, series=1, day=0, **attributes):
    """One series of an archive."""
    return {
        "PatientID": "P1",
        "StudyInstanceUID": f"2.25.{study}",
        "StudyDate": "" if day is None else f"{FIRST_DAY + timedelta(day):%Y%m%d}",
        "SeriesInstanceUID": f"2.25.{study}.{series}",
        "SeriesNumber": str(series),
        "Modality": "DMS",
    } | attributes


def matches_key(row, keyword, pattern):
    value = row.get("Modality" if keyword == "ModalitiesInStudy" else keyword, "")
    if keyword in ("StudyDate", "StudyTime"):
        start, end = pattern.split("-")
        return bool(value) and start <= value <= (end or "9")
    return fnmatch(value.lower(), pattern.lower())


def serve_archive(rows, limit=1000, truncation_status=0):
    """An archive that returns at most `limit` matches, and then `truncation_status`."""

    def handle_find(event):
        query = event.identifier
        level = query.QueryRetrieveLevel
        del query.QueryRetrieveLevel
        keys = {entry.keyword: str(entry.value) for entry in query if not entry.is_empty}
        matches = {
            row[f"{level.title()}InstanceUID"]: row
            for row in rows
            if all(matches_key(row, *key) for key in keys.items())
        }
        for row in list(matches.values())[:limit]:
            match = Dataset()
            match.update({entry.keyword: row.get(entry.keyword, "") for entry in query})
            yield 0xFF00, match
        yield truncation_status if len(matches) > limit else 0, None

    return run_scripted_pacs(
        [FIND], [uid.ImplicitVRLittleEndian], more=[(evt.EVT_C_FIND, handle_find)]
    )


def find_uids(peer, **query):
    query = query or {"since": FIRST_DAY}
    return sorted(x.series_uid for x in find_series(peer, "TESTER", modalities=["DMS"], **query))


def test_find_series_patient_id_matches_exactly():
    rows = [build_row(n, day=n, PatientID=entry) for n, entry in enumerate(["P1", "p1", "P10"])]
    with serve_archive(rows) as (peer, _):
        actual = list(find_series(peer, "TESTER", patient_id="P1"))
        assert list(find_series(peer, "TESTER", patient_id="P*")) == []
    assert actual == [SeriesMatch("2.25.0", "2.25.0.1", "DMS", None)]


def test_find_series_two_issuers_requires_choice():
    with serve_archive([build_row(0), build_row(1, day=1, IssuerOfPatientID="B")]) as (peer, _):
        with pytest.raises(AmbiguousPatientError, match="'', 'B'"):
            find_uids(peer, patient_id="P1")
        assert find_uids(peer, patient_id="P1", issuer="") == ["2.25.0.1"]
        assert find_uids(peer, patient_id="P1", issuer="B") == ["2.25.1.1"]


ARCHIVES = {
    "one study a day": [build_row(n, day=n * 7 % 10) for n in range(10)],
    "one day": [build_row(n, StudyTime=f"{n * 7 % 10:02}0000.5") for n in range(10)],
    "one study": [build_row(0, n, NumberOfStudyRelatedSeries=10) for n in range(1, 11)],
    "other modalities": [*(build_row(n, Modality="CT") for n in range(9)), build_row(9)],
    "other series": [*(build_row(0, n, Modality="CT") for n in range(9)), build_row(0, 9)],
    "quoted modality": [build_row(0, Modality='"DMS"')],
}


@pytest.mark.parametrize("status", [0, 0xFE00])
@pytest.mark.parametrize("name", ARCHIVES)
def test_find_series_limited_responses_finds_all(name, status):
    expected = sorted(row["SeriesInstanceUID"] for row in ARCHIVES[name] if row["Modality"] != "CT")
    with serve_archive(ARCHIVES[name], 4, status) as (peer, _):
        assert find_uids(peer) == expected


def test_find_series_limited_responses_keeps_date_bounds():
    with serve_archive([build_row(n, day=n) for n in range(9)], 3) as (peer, _):
        actual = find_uids(peer, since=date(2024, 1, 2), until=date(2024, 1, 7))
    assert actual == [f"2.25.{n}.1" for n in range(1, 7)]


@pytest.mark.parametrize("status", [0, 0xFE00, 0xA700])
@pytest.mark.parametrize(
    "rows",
    [
        [build_row(n, day=None) for n in range(6)],
        [build_row(n, StudyTime="120000") for n in range(6)],
        [build_row(0, n, SeriesNumber="1", NumberOfStudyRelatedSeries=6) for n in range(6)],
    ],
)
def test_find_series_indivisible_truncated_response_raises_after_matches(rows, status, monkeypatch):
    monkeypatch.setattr(study_search, "_SERIES_NUMBER_MARGIN", 0)
    with serve_archive(rows, 4, status) as (peer, _):
        series = find_series(peer, "TESTER", patient_id="P1")
        assert len(list(islice(series, 4))) == 4
        with pytest.raises(TruncatedResponseError, match="to 4 matches"):
            next(series)


@pytest.mark.parametrize(
    "rows",
    [
        [*(build_row(n, day=None) for n in range(4)), build_row(4, PatientID="P2")],
        [build_row(n, day=None, NumberOfPatientRelatedStudies=4) for n in range(4)],
    ],
)
def test_find_series_indivisible_complete_response_succeeds(rows):
    with serve_archive(rows) as (peer, _):
        assert len(find_uids(peer, patient_id="P1")) == 4


def test_find_series_failure_status_raises():
    archive = serve_archive([build_row(0)], 0, 0xA700)
    with archive as (peer, _), pytest.raises(PeerError, match="A700"):
        list(find_series(peer, "TESTER", patient_id="P1"))


def test_get_series_unsupported_by_archive_names_cause(tmp_path):
    actual = SeriesMatch("2.25.1", "2.25.2", "DMS", None)
    with (
        run_recording_scp(tmp_path) as node,
        pytest.raises(PeerError, match="does not offer C-GET"),
    ):
        get_series(node.peer, "TESTER", actual, node.config, node)
