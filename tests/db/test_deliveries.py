from datetime import timedelta

from db import deliveries
from db.tables import DeliveryBatch
from tests.support.in_process_node import InProcessNode, write_tiny_series


def test_await_commitment_unanswered_request_past_max_duration_parks(tmp_path):
    site = InProcessNode(tmp_path / "node", destinations=[{"address": "PACS@127.0.0.1:104"}])
    site.receive(write_tiny_series(tmp_path))
    site.analyse()
    policy = deliveries.RetryPolicy(timedelta(), timedelta())
    with site.database.write() as transaction:
        stored = transaction.get(DeliveryBatch, 1).deliveries
        deliveries.await_commitment(transaction, stored, "2.25.1", timedelta(), policy)
        assert {delivery.state for delivery in stored} == {"pending"}
        stored[0].reason = "Any other wording."
        deliveries.await_commitment(transaction, stored, "2.25.2", timedelta(), policy)
        assert {delivery.state for delivery in stored} == {"parked"}
