"""The workflow of `doctor`: the diagnostics, then optionally a phantom study."""

from pathlib import Path

from worker.admin.diagnostics import Check, CheckStatus, add_served_destinations, run_diagnostics
from worker.config.loader import InvalidSettingsError, load_settings
from worker.config.numba_cache import set_numba_cache_directory
from worker.config.schema import Settings
from worker.node import Node


def check_installation(
    config: Path | None, verify_checksums: bool, send_test: bool, actor: str
) -> list[Check]:
    """Run every check. Invalid settings are reported as one failed check."""
    try:
        settings = add_served_destinations(load_settings(config))
    except InvalidSettingsError as error:
        return [Check("settings", CheckStatus.FAILED, str(error))]
    checks = list(run_diagnostics(settings, verify_checksums=verify_checksums))
    return checks + _send_test_study(settings, checks, actor) if send_test else checks


def _send_test_study(settings: Settings, checks: list[Check], actor: str) -> list[Check]:
    if not settings.destinations:
        return [Check("test study", CheckStatus.FAILED, "there is no destination to send it to")]
    if any(check.name == "database" and check.status is CheckStatus.FAILED for check in checks):
        return [Check("test study", CheckStatus.FAILED, "not sent, as it could not be audited")]
    set_numba_cache_directory(settings.data_dir)

    from worker.admin.phantom_study import send_phantom_study  # imports numba

    return list(send_phantom_study(Node.open(settings), settings.destinations, actor))
