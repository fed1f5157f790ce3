import pytest

from models.progress import ignore_progress, track_progress


@pytest.mark.parametrize(("build_items", "total"), [(list, None), (iter, 2)])
def test_track_progress_list_or_iterator_reports_every_step(build_items, total):
    updates = []
    items = track_progress("Reading", build_items("ab"), lambda *args: updates.append(args), total)
    assert list(items) == ["a", "b"]
    assert updates == [("Reading", 0, 2), ("Reading", 1, 2), ("Reading", 2, 2)]


def test_track_progress_iterator_without_total_raises_type_error():
    with pytest.raises(TypeError, match="total is required"):
        list(track_progress("Reading", iter("ab"), ignore_progress))
