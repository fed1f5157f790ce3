"""A job's stored results, as both the command line and the console present them."""

from db.tables import Job, MeasurementRow
from models.measurement import Measurement, Unit
from worker.pipeline.rejection import describe_exposures


def build_measurement(row: MeasurementRow) -> Measurement:
    """Convert a stored measurement back. `Measurement.section` is not stored."""
    interval = None if row.low is None or row.high is None else (row.low, row.high)
    return Measurement(
        row.key, row.name, row.value, Unit(row.unit), interval, row.remark, reported=row.reported
    )


def list_warnings(job: Job) -> list[str]:
    """Return why the results of `job` must not be used, and what destinations may still hold."""
    exposures = describe_exposures(job)
    if job.withdrawn_at:
        return [f"Withdrawn on {job.withdrawn_at:%Y-%m-%d}. Do not use these results.", *exposures]
    return ["These results are out of date. Do not use them.", *exposures] if exposures else []
