"""The application: settings, commands, Celery tasks, the sweeper and the console."""
