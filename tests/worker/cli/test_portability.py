"""Microscopes come with Windows workstations, where the commands on files must work too."""

import ast
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
COMMANDS = ("analyze", "scan", "label", "import_", "simulate", "train", "evaluate")
NOT_ON_WINDOWS = re.compile(
    r"(celery|kombu)\b|(fcntl|grp|pwd|pty|resource|syslog|termios)$"
    r"|os\.(fork|chown|fchown|get\w*[ug]id|setsid|killpg|nice|sched_\w+|statvfs|sysconf|uname"
    r"|pread\w*|pwrite\w*|readv|writev|fdatasync|sendfile|posix_\w+|O_(DIRECTORY|NOFOLLOW|CLOEXEC))$"
    r"|signal\.(SIG(HUP|KILL|ALRM|CHLD|PIPE|QUIT|USR\d)|alarm|setitimer|pthread_\w+)$"
    r"|socket\.(AF_UNIX|SO_REUSEPORT|TCP_QUICKACK|MSG_DONTWAIT)$"
    r"|mmap\.(PROT|MAP|MADV)_|select\.e?poll$"
)


@cache
def list_used_names(module):
    """What one of our modules imports, inside functions too, and the attributes that it uses."""
    path = ROOT.joinpath(*module.split("."))
    files = filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py"))
    names, source = set(), "".join(file.read_text("utf-8") for file in files)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            names.add(f"{node.value.id}.{node.attr}")
    # A name that hasattr guards is portable.
    guarded_names = re.findall(r'hasattr\((\w+), "(\w+)"\)', source)
    return names - {".".join(pair) for pair in guarded_names}


def find_unportable_names(command):
    reached, pending = set(), {"worker.cli.main", f"worker.cli.commands.{command}"}
    while pending:
        reached |= pending
        pending = {name for module in pending for name in list_used_names(module)} - reached
    return {
        (module, name)
        for module in reached
        for name in list_used_names(module)
        if NOT_ON_WINDOWS.match(name)
    }


@pytest.mark.parametrize("command", COMMANDS)
def test_file_command_imports_nothing_posix_only(command):
    assert find_unportable_names(command) == set()


def test_find_unportable_names_serve_finds_celery():
    assert "celery" in {name for _, name in find_unportable_names("serve")}


def test_batch_analysis_import_loads_no_database_library():
    check = "import sys, worker.batch.analysis; assert 'sqlalchemy' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_help_imports_no_heavy_library():
    imports = "".join(f"import worker.cli.commands.{name}\n" for name in (*COMMANDS, "models"))
    check = "assert not {'numpy', 'pydantic', 'pydicom', 'sqlalchemy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"import sys\n{imports}{check}"], check=True)
