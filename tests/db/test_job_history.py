from db.base import get_utc_now
from db.job_history import HistoryEntry, collapse_history


def test_collapse_history_consecutive_images_of_one_peer_become_one_entry():
    events = [("receive", "A")] * 3 + [("receive", "B"), ("view", "A"), ("view", "A")]
    entries = [
        HistoryEntry(get_utc_now(), action, "success", "node", peer, f"event {index}")
        for index, (action, peer) in enumerate(events)
    ]
    details = [entry.detail for entry in collapse_history(entries)]
    assert details == ["3 images", "event 3", "event 4", "event 5"]
