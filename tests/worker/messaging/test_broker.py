import pytest

from tests.support.requirements import find_free_port
from worker.config.schema import Settings
from worker.messaging.broker import Broker, BrokerUnavailableError


def test_filesystem_queue_keeps_order_and_skips_empty_message(tmp_path):
    with Broker(Settings(data_dir=tmp_path)) as broker:
        for row_id in (1, 2, 3):
            broker.publish_task("strata", row_id)
        assert (broker.get_queue_length("strata"), broker.get_queue_length("vessels")) == (
            3,
            0,
        )
        min(tmp_path.rglob("*.json")).write_bytes(b"")
        with broker.app.connection_for_read() as connection:
            queue = connection.SimpleQueue("strata", no_ack=True)
            assert [queue.get_nowait().payload[0] for _ in range(2)] == [[2], [3]]
        assert broker.get_queue_length("strata") == 0


def test_publish_unreachable_redis_error_omits_password(tmp_path):
    url = f"redis://:hunter2@127.0.0.1:{find_free_port()}/0"
    with Broker(Settings(data_dir=tmp_path, broker_url=url)) as broker:
        with pytest.raises(BrokerUnavailableError) as raised:
            broker.publish_task("strata", 1)
        assert "hunter2" not in str(raised.value)
