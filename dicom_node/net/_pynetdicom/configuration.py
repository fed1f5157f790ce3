"""pynetdicom's process-wide settings."""

from typing import Any

MODULE_NAME = "pynetdicom._config"


def configure_pynetdicom(config: Any) -> None:
    """Disable the logging of messages, and relax the validation of UIDs, in `MODULE_NAME`."""
    config.LOG_HANDLER_LEVEL = "none"
    config.LOG_REQUEST_IDENTIFIERS = config.LOG_RESPONSE_IDENTIFIERS = False
    # pynetdicom aborts the association over a UID of more than 64 characters. The sender needs a
    # response that repeats the UID and names the cause, so the spool checks the length instead.
    config.VALIDATORS["UI"] = lambda value: (bool(value), "must not be empty")
