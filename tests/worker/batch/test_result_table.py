from types import SimpleNamespace

from models.strata.findings import DepthOrigin, MissingReason
from models.strata.measurements import Boundary, build_measurements
from worker.batch.result_table import BatchResult, BatchState, build_table


def test_build_table_mixed_origins_shares_depth_columns():
    boundaries = [Boundary(0), Boundary(18), Boundary(40, interval=(36, 44))]
    boundaries.append(Boundary(None, missing_reason=MissingReason.NOT_REACHED))
    source = SimpleNamespace(path="stack", row=None, header=None)
    from_surface, from_first_section = build_table(
        [
            (
                source,
                BatchResult(
                    "0001", BatchState.DONE, measurements=build_measurements(boundaries, origin)
                ),
            )
            for origin in (DepthOrigin.SURFACE, DepthOrigin.FIRST_SECTION)
        ]
    )
    assert from_first_section == from_surface
    assert (from_surface["dej_depth_um"], from_surface["dej_depth_um_low"]) == (40, 36)
    assert "not reached: pd_depth_um" in from_surface["remarks"]
