"""The processes of `serve`: supervisor, roles, Celery tasks and sweeper."""
