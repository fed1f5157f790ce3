import json
import os
import random
import re
import tomllib
import traceback
from importlib.resources import files
from pathlib import Path

import pytest

from db.audit.events import Action
from tests.support.audit import list_audit_records, open_node
from worker.audit.settings_changes import record_settings
from worker.config.loader import InvalidSettingsError, list_tables, load_settings
from worker.config.schema import Settings, TlsFiles, is_loopback

EXAMPLE = files("worker").joinpath("dermnode.example.toml").read_text("utf-8")
MANUAL = (Path(__file__).parents[3] / "docs" / "settings.md").read_text("utf-8")
SECRET = "hunter2"
PACS = '[[destinations]]\naddress = "PACS@pacs:104"\n'
WEB = '[[destinations]]\naddress = "https://pacs/dicom-web"\n'


@pytest.fixture
def load_text(tmp_path, monkeypatch):
    """From a file in a directory other than the current one."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "etc").mkdir()
    for name in [name for name in os.environ if name.startswith("DERMNODE_")]:
        monkeypatch.delenv(name)

    def load_text(text="", options=None, **variables):
        file = tmp_path / "etc" / "dermnode.toml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return load_settings(file, **options or {})

    return load_text


@pytest.fixture
def get_error_message(load_text):
    def get_error_message(*arguments, **variables):
        with pytest.raises(InvalidSettingsError) as raised:
            load_text(*arguments, **variables)
        assert SECRET not in "".join(traceback.format_exception(raised.value, limit=0))
        return str(raised.value)

    return get_error_message


def list_scalar_settings(table):
    """Return the table's settings that are not tables."""
    table_paths = {entry.path for entry in list_tables()}
    return [name for name in table.section.model_fields if (*table.path, name) not in table_paths]


def test_load_settings_defaults_are_local_and_delete_nothing(load_text, tmp_path):
    settings = load_settings()
    assert is_loopback(settings.host) and is_loopback(settings.console.host)
    assert (settings.destinations, settings.retention_days) == ((), None)
    assert settings.audit_key_dir == tmp_path / "dermnode-data" / "audit"


def test_load_settings_options_override_variables_override_file(load_text):
    settings = load_text(
        'port = 1\nae_title = "FILE"\nworkers = 7\n[limits]\nframes = 5\nattempts = 6\n' + PACS,
        {"port": 3, "workers": None},
        DERMNODE_PORT="2",
        DERMNODE_AE_TITLE="1234",
        DERMNODE_LIMITS__FRAMES="9",
        DERMNODE_CONSOLE__TLS__CERTIFICATE="/own.pem",
        DERMNODE_DESTINATIONS='[{"address": "OTHER@[::1]:11"}]',
    )
    assert (settings.port, settings.ae_title, settings.workers) == (3, "1234", 7)
    assert (settings.limits.frames, settings.limits.attempts) == (9, 6)
    assert settings.console.url == "https://127.0.0.1:11180/"
    assert [(entry.name, entry.peer.host) for entry in settings.destinations] == [("OTHER", "::1")]


def test_load_settings_paths_are_relative_to_file(load_text, tmp_path):
    assert load_text().data_dir == tmp_path / "etc" / "dermnode-data"
    assert load_text('tls.certificate = "own.pem"').tls.certificate == tmp_path / "etc" / "own.pem"
    assert load_text(DERMNODE_DATA_DIR="here").data_dir == tmp_path / "here"


def test_load_settings_bom_crlf_and_upper_case_are_accepted(load_text):
    text = PACS + 'objects = ["sr"]\nreference = "originals"\n[[rules]]\nanalyse = "rcm"\n'
    upper_case_text = re.sub(r'"[a-z]+"', lambda word: word[0].upper(), text)
    assert load_text(upper_case_text.replace("\n", "\r\n").encode("utf-8-sig")) == load_text(text)


def test_load_settings_misspelt_name_suggests_correct_one(get_error_message):
    rng = random.Random(1)
    for table in list_tables():
        for name in table.section.model_fields:
            index = rng.randrange(len(name))
            typo = rng.choice([name[: index + 1] + name[index:], name.capitalize(), name + "s"])
            if any(typo in entry.section.model_fields for entry in list_tables()):
                continue
            heading = "" if not table.path else f"{table}\n"
            message = get_error_message(
                f"{PACS * (table.is_repeated and len(table.path) > 1)}{heading}{typo} = 1"
            )
            assert f"{typo} is not a setting; did you mean {name}?" in message


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("frames = 5", "frames is not a setting here; it belongs under [limits]"),
        ('address = "A@b:1"', "belongs under [[senders]] or [[destinations]]"),
        (PACS + "retention_days = 9", "destinations[1].retention_days is not a setting of this"),
        ('[destinations]\naddress = "A@b:1"', "under the heading [[destinations]]"),
        ("destinations = 5", "under the heading [[destinations]]"),
        ('destinations = ["A@b:1"]', "under the heading [[destinations]]"),
        ("[[limits]]\nframes = 1", "under the heading [limits]"),
        (PACS + 'objects = "sr"', "objects: write a list"),
        (PACS + "objects = []", "at least 1 item"),
        (PACS + 'objects = ["pdf"]', "objects[1]: Input should be 'seg', 'sr'"),
        ('[[destinations]]\nname = "pacs"', "destinations[1].address: this is required"),
        ('[[destinations]]\naddress = "pacs:104"', "AET@HOST:PORT"),
        ('[[destinations]]\naddress = "A@pacs:0"', "AET@HOST:PORT"),
        (PACS + PACS, "the same name"),
        (WEB + "commitment = true", "storage commitment needs"),
        (PACS + '[[rules]]\ndestinations = ["pax"]', "no destination is named 'pax'"),
        ('[[senders]]\nae_title = "A"\naddress = "pacs.example.org"', "not a host name"),
        ('ae_title = "SEVENTEEN_LETTERS"', "1 to 16"),
        ("ae_title = 104", "in quotes"),
        ("port = 70000", "port: Input should be less than or equal to 65535"),
        ("retention_days = true", "not a switch"),
        ("retention_days = 0", "greater than 0"),
        ("retention_days = 1e12", "less than or equal to 36500"),
        ("[[rules]]\nstep_um = inf", "finite"),
        ("[[rules]]\nstep_um = 1,5", "line 2"),
        ("ae_title = “SKIN”", "straight quotes"),
        (r'data_dir = "D:\dermnode"', "single ones if it has backslashes"),
        (r'data_dir = "D:\temp\node"', "'single quotes'"),
        ("# µm".encode("utf-16"), "save it as UTF-8"),
        ('host = "0.0.0.0"', "needs a list of [[senders]]"),
        ('host = ""', "needs a list of [[senders]]"),
        ('console.host = "0.0.0.0"', "needs a certificate"),
        ('tls.ca = "ca.pem"', "[tls] needs a certificate"),
        ('audit.tls.key = "key.pem"', "needs its `certificate`"),
        ('audit.repository = "arr:99999"', "HOST:PORT"),
        ('database_url = ""', "must begin with postgresql://"),
        (f'database_url = "mysql://u:{SECRET}@db/x"', "must begin with postgresql://"),
        (f'broker_url = "amqp://u:{SECRET}@mq"', "must begin with redis://"),
        (f'databse_url = "postgresql://u:{SECRET}@db/x"', "did you mean database_url?"),
        (f'database_url = "postgresql://u:{SECRET}@db/x', "not valid TOML"),
        (f'[[destinations]]\naddress = "https://u:{SECRET}@pacs/"', "in `authorization`"),
        ('database_url = "file:absent"', "file:absent cannot be read: No such file"),
        ('database_url = "file:/dev/null"', "is empty"),
        (WEB + 'authorization = "env:ABSENT"', "env:ABSENT is empty or not set"),
    ],
)
def test_load_settings_invalid_file_is_explained_without_secrets(get_error_message, text, reason):
    assert reason in get_error_message(text)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("DERMNODE_PROT", "1", "did you mean DERMNODE_PORT?"),
        ("DERMNODE_LIMITS_FRAMES", "1", "did you mean DERMNODE_LIMITS__FRAMES?"),
        ("DERMNODE_DESTINATIONS__0__ADDRESS", "A@b:1", "did you mean DERMNODE_DESTINATIONS?"),
        ("DERMNODE_DESTINATIONS", f"[{SECRET}", "must be JSON"),
        ("DERMNODE_LIMITS__FRAMES", "many", "DERMNODE_LIMITS__FRAMES: Input should be a valid int"),
        ("DERMNODE_DATABASE_URL", "", "is empty"),
        ("DERMNODE_DATA_DIR", "", "is empty"),
    ],
)
def test_load_settings_invalid_variable_is_explained(get_error_message, name, value, reason):
    assert reason in get_error_message(**{name: value})


def test_load_settings_missing_file_is_refused(load_text):
    with pytest.raises(InvalidSettingsError, match=r"cannot read absent\.toml: No such file"):
        load_settings(Path("absent.toml"))


def test_load_settings_indirect_secrets_are_resolved_and_masked(load_text, tmp_path):
    database, broker = f"postgresql://u:{SECRET}@db/x", f"redis://:{SECRET}@mq/0"
    (tmp_path / "etc" / "url").write_text(f"{database}\r\n", "utf-8-sig")
    settings = load_text(
        'database_url = "file:url"\n' + WEB + 'authorization = "env:TOKEN"',
        DERMNODE_BROKER_URL="env:QUEUE",
        QUEUE=broker,
        TOKEN=f"Bearer {SECRET}",
    )
    (web,) = settings.destinations
    assert settings.database_url.get_secret_value() == database
    assert settings.broker_url.get_secret_value() == broker
    assert web.peer.authorization == f"Bearer {SECRET}"
    assert SECRET not in f"{settings} {settings!r} {settings.model_dump_json()} {web.peer!r}"


def test_record_settings_each_change_is_recorded_once_without_secrets(tmp_path):
    def record_and_list_details(**settings):
        node = open_node(tmp_path, **settings)
        record_settings(node, "ann")
        return [
            entry.detail
            for entry in list_audit_records(node.database)
            if entry.action == Action.SETTINGS
        ]

    web = [{"address": "https://pacs/", "authorization": SECRET}]
    rules = [{"manufacturer_model_name": f"Scope {number}", "step_um": 2} for number in range(200)]
    assert record_and_list_details(port=1) == []
    (detail,) = record_and_list_details(destinations=web)
    assert "https://pacs/" in detail and SECRET not in detail
    assert (
        len(record_and_list_details(rules=rules)) == len(record_and_list_details(rules=rules)) == 2
    )
    assert len(record_and_list_details(rules=rules, retention_days=1)) == 3
    assert record_and_list_details()[3:] == ["{}"]


def test_example_file_unedited_equals_defaults(load_text):
    assert load_text(EXAMPLE) == load_text()


def test_example_file_lists_every_setting_and_default(load_text):
    text = re.sub(r"^#(?=\S)", "", EXAMPLE, flags=re.MULTILINE)
    settings, defaults, written = load_text(text), load_text(), tomllib.loads(text)
    for table in list_tables():
        values = written
        for name in table.path:
            values = values[name][0] if isinstance(values[name], list) else values[name]
        if table.section is not TlsFiles or table.path == ("tls",):
            assert values.keys() == table.section.model_fields.keys(), table
    for name in ("data_dir", "ae_title", "host", "port", "audit_key_dir", "limits", "timing"):
        assert getattr(settings, name) == getattr(defaults, name)
    assert settings.console.model_copy(update={"tls": None}) == defaults.console


def test_manual_lists_every_setting_and_default():
    sections = dict(re.findall(r"^## (.*)\n((?:(?!^## ).*\n)*)", MANUAL, re.MULTILINE))
    for table in list_tables():
        title = {Settings: "The top of the file", TlsFiles: "TLS"}.get(table.section, f"`{table}`")
        rows = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", sections[title], re.MULTILINE))
        assert rows.keys() - {"tls"} == set(list_scalar_settings(table)), table
        for name in list_scalar_settings(table):
            field = table.section.model_fields[name]
            if field.is_required():
                assert rows[name] == "Required"
            elif field.default_factory or field.default in (None, ""):
                assert not re.fullmatch("`[^`]*`|Required", rows[name]), name
            else:
                assert rows[name] == f"`{json.dumps(field.default, default=str)}`", name


def test_manual_examples_match_loader(load_text, get_error_message):
    (example,) = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    assert load_text(example).senders[0].ae_title == "PACS"
    assert f"dermnode: {get_error_message('limits.frame = 1')}" in MANUAL
