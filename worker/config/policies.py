"""Converts the timing settings to the policies that `db` takes."""

from datetime import timedelta

from db.deliveries import RetryPolicy
from db.series_completion import CompletionTimeouts
from worker.config.schema import Settings


def build_completion_timeouts(settings: Settings) -> CompletionTimeouts:
    """Return the timeouts `timing.quiet_s` and `timing.long_wait_s`."""
    timing = settings.timing
    return CompletionTimeouts(
        timedelta(seconds=timing.quiet_s), timedelta(seconds=timing.long_wait_s)
    )


def build_retry_policy(settings: Settings) -> RetryPolicy:
    """Return the limits `timing.longest_retry_s` and `timing.retry_days`."""
    timing = settings.timing
    return RetryPolicy(timedelta(seconds=timing.longest_retry_s), timedelta(days=timing.retry_days))
