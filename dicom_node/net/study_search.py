"""Study Root C-FIND (PS3.4 C.4.1) that copes with archives which limit their responses.

Some end a truncated response with a status. Others report Success, and their limit is unknown.
But it cannot be below the longest response seen, so every shorter response is complete. Any other
is requested again in parts, and what cannot be divided is reported.
"""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import islice

from pydicom.dataset import Dataset
from pynetdicom.status import code_to_category

from dicom_node.io.attributes import get_code_string, get_positive_int, get_text
from dicom_node.net._pynetdicom.association import StreamingAssociation
from dicom_node.net.presentation_contexts import FIND
from dicom_node.net.status import PeerError

_MIN_PLAUSIBLE_LIMIT = 3
_SERIES_NUMBER_MARGIN = 100
_STUDY_RETURN_KEYS = (
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "IssuerOfPatientID",
    "NumberOfStudyRelatedSeries",
    "NumberOfPatientRelatedStudies",
)
_SERIES_RETURN_KEYS = (
    "SeriesInstanceUID",
    "Modality",
    "NumberOfSeriesRelatedInstances",
    "ManufacturerModelName",
)


@dataclass(frozen=True)
class _Response:
    level: str
    matches: dict[str, Dataset]
    """By the UID of the study or series."""
    is_truncated: bool
    """True if that is certain."""


@dataclass(frozen=True)
class _RangeKey:
    """An attribute that supports range matching."""

    keyword: str
    format: str
    step: timedelta
    width: int

    def parse_value(self, value: str) -> datetime | None:
        """Return the date or time in `value`, or None if it is empty or invalid."""
        with suppress(ValueError):
            padded = value[: self.width].ljust(self.width, "0") if value else ""
            return datetime.strptime(padded, self.format)  # noqa: DTZ007
        return None

    def split_range(self, bounds: str, values: Collection[datetime]) -> list[str]:
        """Divide `bounds` at the median of `values`. Return [] for a single day or second."""
        start, _, end = bounds.partition("-")
        first, last = start[: self.width], end[: self.width]
        ordered = sorted(set(values))
        if not ordered:
            return []
        pivot = ordered[(len(ordered) - 1) // 2]
        before, at, after = (f"{pivot + n * self.step:{self.format}}" for n in (-1, 0, 1))
        if first == last == at or at < first or (last and at > last):
            return []  # also if the archive ignores this key
        fraction = ".999999" if self.step < timedelta(days=1) else ""
        parts = [f"{at}-{at}{fraction}"]
        if first < at and before < at:
            parts.insert(0, f"{start}-{before}{fraction}")
        if at != last and after > at:
            parts.append(f"{after}-{end}")
        return parts


_RANGE_KEYS = (
    _RangeKey("StudyDate", "%Y%m%d", timedelta(days=1), 8),
    _RangeKey("StudyTime", "%H%M%S", timedelta(seconds=1), 6),
)


class StudySearch:
    """Queries on one association. `connect` opens another, for probing the archive's limit."""

    def __init__(
        self,
        association: StreamingAssociation,
        connect: Callable[[], AbstractContextManager[StreamingAssociation]],
    ) -> None:
        self._association, self._connect = association, connect
        self._max_match_count = 0
        self._unverified: list[_Response] = []

    def find_studies(
        self,
        keys: dict[str, str],
        modalities: Collection[str],
        since: date | None,
        until: date | None,
    ) -> dict[str, Dataset]:
        """Return the matching studies by UID. Without `modalities`, any modality matches."""
        if since or until:
            days = "-".join(f"{day:%Y%m%d}" if day else "" for day in (since, until))
            keys = keys | {"StudyDate": days}
        studies: dict[str, Dataset] = {}
        for pattern in _build_modality_patterns(modalities):
            studies |= self._find_study_range(keys | {"ModalitiesInStudy": pattern})
        return studies or ({} if modalities else self._find_study_range(keys))

    def find_series(self, study: Dataset, modalities: Collection[str]) -> dict[str, Dataset]:
        """Return the study's series by UID: at least those of `modalities`, if any are given."""
        keys = {"StudyInstanceUID": get_text(study, "StudyInstanceUID")}
        expected_count = get_positive_int(study, "NumberOfStudyRelatedSeries")
        response = self._query("SERIES", keys)
        series = dict(response.matches)

        def is_complete() -> bool:
            return 0 < expected_count <= len(series)

        if is_complete() or not (expected_count or self._may_be_truncated(response)):
            return series
        patterns = _build_modality_patterns(modalities)
        parts = [self._query("SERIES", keys | {"Modality": item}) for item in patterns]
        for part in parts:
            series |= part.matches
        suspects = [part for part in parts or [response] if self._may_be_truncated(part)]
        if not suspects:
            return series
        if expected_count:  # SeriesNumber has no range matching
            for number in range(expected_count + _SERIES_NUMBER_MARGIN):
                if is_complete():
                    return series
                series |= self._query("SERIES", keys | {"SeriesNumber": str(number)}).matches
        self._unverified += suspects
        return series

    def find_unresolved_limit(self) -> int | None:
        """Return the length of a response that is or may be truncated, if one remains."""
        for response in sorted(self._unverified, key=lambda item: -len(item.matches)):
            match_count = len(response.matches)
            if response.is_truncated:
                return match_count
            if self._may_be_truncated(response):
                probed_uids = self._probe_limit(match_count)
                # As many studies, but other ones: the archive has more than it returns.
                has_other_studies = response.level == "STUDY" and probed_uids - {*response.matches}
                if len(probed_uids) <= match_count and (
                    has_other_studies or match_count >= _MIN_PLAUSIBLE_LIMIT
                ):
                    return match_count
        return None

    def _find_study_range(self, keys: dict[str, str]) -> dict[str, Dataset]:
        response = self._query("STUDY", keys)
        studies = dict(response.matches)
        if not self._may_be_truncated(response) or _covers_patient(response, keys):
            return studies
        for range_key in _RANGE_KEYS:
            keyword = range_key.keyword
            values = [
                range_key.parse_value(get_code_string(item, keyword)) for item in studies.values()
            ]
            if parts := range_key.split_range(keys.get(keyword, ""), list(filter(None, values))):
                for part in parts:
                    studies |= self._find_study_range(keys | {keyword: part})
                if all(values):
                    return studies
            if not all(values):
                break  # no range matches a study that lacks the attribute
        is_truncated = response.is_truncated or len(studies) > len(response.matches)
        self._unverified.append(_Response("STUDY", response.matches, is_truncated))
        return studies

    def _may_be_truncated(self, response: _Response) -> bool:
        return response.is_truncated or len(response.matches) >= max(2, self._max_match_count)

    def _probe_limit(self, match_count: int) -> set[str]:
        """Return the UIDs of up to `match_count` + 1 arbitrary studies."""
        uids: set[str] = set()
        with (
            suppress(PeerError),
            self._connect() as association,
        ):  # an archive may refuse such a query
            responses = association.send_c_find(
                build_identifier("STUDY", StudyInstanceUID=""), FIND
            )
            for _, match in islice(responses, match_count + 1):
                if match is not None:
                    uids.add(get_text(match, "StudyInstanceUID"))
            association.abort()
        self._max_match_count = max(self._max_match_count, len(uids))
        return uids

    def _query(self, level: str, keys: dict[str, str]) -> _Response:
        return_keys = _STUDY_RETURN_KEYS if level == "STUDY" else _SERIES_RETURN_KEYS
        identifier = build_identifier(level, **dict.fromkeys(return_keys, "") | keys)
        matches: dict[str, Dataset] = {}
        is_truncated = False
        for response, match in self._association.send_c_find(identifier, FIND):
            status = self._association.get_status(response)
            if code_to_category(status) not in ("Pending", "Success"):
                # Limits end in Cancel (Orthanc), Out of Resources, or a vendor's own status.
                is_truncated = bool(matches)
                if not (matches or _is_wildcard_rejection(keys, status)):
                    raise PeerError(f"C-FIND ended with status {status:04X}")
            elif match is not None and (uid := get_text(match, return_keys[0])):
                matches[uid] = match
        self._max_match_count = max(self._max_match_count, len(matches))
        return _Response(level, matches, is_truncated)


def build_identifier(level: str, **keys: str) -> Dataset:
    """Return a query identifier with `keys` by keyword, in UTF-8 if any is not ASCII."""
    identifier = Dataset()
    if not "".join(keys.values()).isascii():
        identifier.SpecificCharacterSet = "ISO_IR 192"
    identifier.QueryRetrieveLevel = level
    for keyword, value in keys.items():
        setattr(identifier, keyword, value)
    return identifier


def _build_modality_patterns(modalities: Collection[str]) -> list[str]:
    """The wildcard matches a value that a converter left in quotes; not all archives support it."""
    return [pattern for item in sorted(modalities) for pattern in (item, f"*{item}*")]


def _is_wildcard_rejection(keys: dict[str, str], status: int) -> bool:
    """Return whether the archive cannot process a modality wildcard (PS3.4 table C.4-1)."""
    has_wildcard = any("*" in keys.get(item, "") for item in ("Modality", "ModalitiesInStudy"))
    return has_wildcard and (status == 0xA900 or 0xC000 <= status <= 0xCFFF)


def _covers_patient(response: _Response, keys: dict[str, str]) -> bool:
    """Return whether the response has as many studies as the archive has for the patient."""
    if response.is_truncated or not keys.get("PatientID"):
        return False
    totals = {
        get_positive_int(item, "NumberOfPatientRelatedStudies")
        for item in response.matches.values()
    }
    return totals == {len(response.matches)}
