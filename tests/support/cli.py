import json
import os
import sys
from dataclasses import dataclass

import pytest

from worker.batch import process_pool
from worker.cli import main


@dataclass(frozen=True)
class CommandResult:
    failed: bool
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture
def dermnode(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        os, "environ", {name: value for name, value in os.environ.items() if "DERMNODE" not in name}
    )
    monkeypatch.setattr(os, "umask", lambda _: 0)
    monkeypatch.setattr(main, "configure_libraries", lambda: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dermnode", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main.main()
        out, err = capsys.readouterr()
        code = exit_info.value.code
        return CommandResult(bool(code), out, err + (code if isinstance(code, str) else ""))

    return run


@pytest.fixture
def in_process_pool(monkeypatch):
    """Runs the items of a batch in this process, which saves starting worker processes."""
    imap_unordered = process_pool.imap_unordered

    def map_in_process(function, items, *arguments):
        for index, item in enumerate(items):
            ((_, result),) = imap_unordered(function, [item], *arguments)
            yield index, result

    monkeypatch.setattr(process_pool, "imap_unordered", map_in_process)
