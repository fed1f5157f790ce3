from importlib import import_module

from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import text

from db.tables import FindingRow, MeasurementRow
from tests.support.in_process_node import InProcessNode, write_tiny_series

STORED_NAMES = {
    "ve_depth_um": "Viable epidermis depth from {}",
    "dej_depth_um": "Dermal-epidermal junction depth from {}",
    "pd_depth_um": "Papillary dermis depth from {}",
    "ve_thickness_um": "Viable epidermis thickness",
}
"""Keys and names as releases up to 0.2.0 stored them."""


def test_upgrade_depths_from_first_section_get_their_own_keys(database_url, tmp_path):
    site = InProcessNode(tmp_path / "node", database_url)
    site.receive(write_tiny_series(tmp_path / "sent"))
    fields = {"value": 40, "unit": "um", "remark": "", "reported": True}
    with site.database.write() as transaction:
        for number, origin in enumerate(("skin surface", "first section"), 1):
            rows = [
                MeasurementRow(key=key, name=name.format(origin), **fields)
                for key, name in STORED_NAMES.items()
            ]
            transaction.add(FindingRow(job_id=1, number=number, notes=[], measurements=rows))
        transaction.flush()
        with Operations.context(MigrationContext.configure(transaction.connection())):
            import_module("db.migrations.versions.0004_depth_keys").upgrade()
        query = text("SELECT finding, measurement, value FROM view_measurements")
        rows = set(transaction.execute(query))
    site.database.close()
    assert rows == {
        *((1, key, 40) for key in STORED_NAMES),
        (2, "ve_depth_from_first_section_um", 40),
        (2, "dej_depth_from_first_section_um", 40),
        (2, "pd_depth_from_first_section_um", 40),
        (2, "ve_thickness_um", 40),
    }
