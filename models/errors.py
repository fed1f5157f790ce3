"""Errors that a user can act on. Their messages hold no patient data."""


class DermnodeError(Exception):
    """Base class of the errors that are shown as a message, without a traceback."""


class InputDeclinedError(DermnodeError):
    """The input cannot be analysed. The message goes into the study, for a clinician to read."""


class JobHeldError(DermnodeError):
    """The node is not configured for the input. The message tells the administrator what to do."""


class InvalidBundleError(DermnodeError):
    """A model bundle is incomplete, altered, or from a later release."""
