"""Logging that holds no patient data.

Libraries quote header values and SQL parameters in their warnings and exceptions, so their logs are
disabled, and only the type and traceback of a library's exception are logged.
"""

import logging
import sys
import threading
import traceback
import warnings

from dicom_node.library_configuration import configure_dicom_libraries
from worker.errors import REPORTABLE_ERRORS

_SILENCED_LIBRARIES = ("pydicom", "pynetdicom", "highdicom", "dicomweb_client", "urllib3", "PIL")


def configure_libraries() -> None:
    """Configure the libraries, and disable their logs. Call at the start of every process."""
    configure_dicom_libraries()
    warnings.simplefilter("ignore")
    for name in _SILENCED_LIBRARIES:
        logger = logging.getLogger(name)
        logger.addHandler(logging.NullHandler())
        logger.propagate = False


def describe_error(error: BaseException) -> str:
    """Return a description of `error` that cannot contain patient data."""
    if isinstance(error, REPORTABLE_ERRORS):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return type(error).__name__


def log_to_stderr(role: str, level: int = logging.INFO) -> None:
    """Send this process's log and its uncaught exceptions to stderr, labelled with `role`."""
    configure_libraries()
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter(f"%(asctime)s %(levelname)s {role}: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logger = logging.getLogger("worker")
    logger.setLevel(level)
    sys.excepthook = lambda _, error, __: logger.error("stopped by an error", exc_info=error)
    threading.excepthook = lambda arguments: logger.error(
        "a thread failed", exc_info=arguments.exc_value
    )


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        record.message = record.getMessage().encode("unicode_escape").decode()
        record.asctime = self.formatTime(record, "%Y-%m-%dT%H:%M:%S%z")
        line = self.formatMessage(record)
        if record.exc_info and (error := record.exc_info[1]):
            line += f": {describe_error(error)}"
            if not isinstance(error, REPORTABLE_ERRORS):
                line += "\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip()
        return line
