"""The workflows of the commands on files, which need no running service."""

from collections.abc import Callable

type MessageCallback = Callable[[str], object]
"""Takes one line for the user, such as why an input was declined, while the workflow runs."""
