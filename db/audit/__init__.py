"""The audit trail: an append-only HMAC chain whose key is stored outside the database."""
