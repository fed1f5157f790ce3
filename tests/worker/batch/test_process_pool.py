import os
import threading

from models.errors import InputDeclinedError
from worker.batch import process_pool


def process_item(item):
    if item == "die":
        os._exit(9)
    if item == "hang":
        threading.Event().wait()
    if item == "decline":
        raise InputDeclinedError("no")
    if item == "bug":
        raise KeyError("Jane Doe")
    return os.getpid()


def test_imap_unordered_many_items_reuses_processes():
    results = dict(process_pool.imap_unordered(process_item, range(6), 2, 60))
    assert sorted(results) == list(range(6))
    assert len(set(results.values()) - {os.getpid()}) == 2


def test_imap_unordered_single_item_starts_no_process():
    assert list(process_pool.imap_unordered(process_item, [0], 2, 60)) == [(0, os.getpid())]


def test_imap_unordered_failing_item_fails_alone():
    results = dict(
        process_pool.imap_unordered(process_item, ["die", "decline", "bug", 1, 2], 2, 60)
    )
    assert "process died" in str(results[0])
    assert isinstance(results[1], InputDeclinedError)
    assert str(results[2]) == "An unexpected error: KeyError."
    assert isinstance(results[3], int)
    assert isinstance(results[4], int)


def test_imap_unordered_hanging_item_times_out():
    results = dict(process_pool.imap_unordered(process_item, ["hang", "hang"], 2, 0.2))
    assert ["longer than 0.2 s" in str(result) for result in results.values()] == [True, True]
