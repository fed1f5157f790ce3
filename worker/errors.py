"""The exceptions whose messages may be shown to a user."""

from db.errors import DatabaseError
from models.errors import DermnodeError

REPORTABLE_ERRORS = (DermnodeError, DatabaseError)
"""The two exception roots (`db` cannot import `models`). Their messages hold no patient data."""
