"""Errors that a user can act on. Their messages contain no patient data or passwords."""


class DatabaseError(Exception):
    """Shown as a plain message, never as a traceback."""


class DatabaseUnavailableError(DatabaseError):
    """The database is temporarily unreachable or not writable."""
