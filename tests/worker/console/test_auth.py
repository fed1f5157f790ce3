"""Login, sessions, roles, CSRF tokens and the host check."""

import json
import re
import ssl
from datetime import timedelta

import httpx
import pytest
from pydantic import ValidationError
from sqlalchemy import update
from typer.testing import CliRunner

from db.authentication import ATTEMPTS_PER_PAIR, Login
from db.base import get_utc_now
from tests.support.audit import list_audit_records, open_node
from tests.support.console_client import (
    MARKUP_TEXT,
    PASSWORD,
    ConsoleClient,
    add_users,
    get_page_text,
    search_page,
    serve_console_in_thread,
)
from tests.support.dicom_peers import create_certificates
from tests.support.node_process import NodeProcess
from tests.support.requirements import find_free_port
from worker.cli.commands.users import app as users_command
from worker.config.schema import ConsoleSettings
from worker.console.app import ROUTE_MODULES
from worker.console.middleware import MAX_FORM_BYTES

ROUTES = [
    (method, re.sub(r"\{\w+\}", "1", route.path))
    for module in ROUTE_MODULES
    for route in module.router.routes
    for method in route.methods
    if route.path != "/login"
]
ADMIN_ROUTE_PATTERN = r"/audit.*|.*/(retry|reanalyze|resend|withdraw|activate|export)"


def create_node(directory, database_url=None, **console):
    return open_node(directory, database_url, console={"port": find_free_port(), **console})


@pytest.fixture
def node(tmp_path, database_url):
    """With users and no studies."""
    node = create_node(tmp_path, database_url)
    add_users(node.database)
    yield node
    node.database.close()


def test_login_new_node_needs_users_command(tmp_path):
    def run_users(*arguments, stdin=None):
        command = [*arguments, "--config", str(node.config)]
        return CliRunner().invoke(users_command, command, stdin, catch_exceptions=False).stdout

    node = NodeProcess(tmp_path)
    with serve_console_in_thread(node.state) as origin:
        client = ConsoleClient(origin)
        assert "dermnode users add" in client.read("/")
        assert client.log_in("admin", "admin").status_code == 401

        run_users("add", "Ada", "--role", "admin", stdin=f"{PASSWORD}\r\n")
        assert "No studies yet" in get_page_text(client.log_in("ada"))
        (listed,) = json.loads(run_users("list", "--json"))
        assert (listed["name"], listed["role"]) == ("ada", "admin")

        run_users("remove", "ada")
        assert client.get("/jobs").url.path == "/login"


def test_routes_without_session_require_login(origin):
    anonymous = ConsoleClient(origin)
    for method, url in ROUTES:
        response = anonymous.http.request(method, url)
        assert 'action="/login"' in response.text, url
        assert response.url.path == "/login" or response.status_code == 401, url


def test_login_return_url_is_followed_only_if_local(origin):
    client = ConsoleClient(origin)
    then = client.get("/models").url.params["then"]
    assert client.log_in("vic", then=then).url.path == "/models"
    client.http.follow_redirects = False
    for external_url in ("//example.invalid", "https://example.invalid", "/\\example.invalid"):
        assert client.log_in("vic", then=external_url).headers["location"] == "/"


def test_session_cookie_is_same_site_and_invalid_after_logout(node, origin):
    client = ConsoleClient(origin, "vic")
    cookies = dict(client.http.cookies)
    assert client.post("/logout").url.path == "/login"
    client.http.cookies = cookies
    assert client.get("/jobs").url.path == "/login"
    records = [
        (record.action, record.actor, record.peer)
        for record in list_audit_records(node.database)[-2:]
    ]
    assert records == [("login", "vic", "127.0.0.1"), ("logout", "vic", "127.0.0.1")]
    cookie = ConsoleClient(origin).log_in("vic").history[0].headers["set-cookie"].lower()
    assert {"httponly", "samesite=strict"} <= set(cookie.split("; "))


def test_session_idle_timeout_requires_login(node, origin):
    client = ConsoleClient(origin, "ada")
    with node.database.write() as transaction:
        transaction.execute(update(Login).values(seen_at=get_utc_now() - timedelta(minutes=31)))
    assert client.get("/jobs").url.path == "/login"
    assert client.post("/audit/export", format="csv").status_code == 401


def test_login_with_query_returns_to_requested_page(origin):
    for url, expected in (("/jobs?state=held",) * 2, ("/jobs?search=0a1b", "/jobs")):
        client = ConsoleClient(origin)
        page = client.submit_form(client.get(url), "/login", name="vic", password=PASSWORD)
        assert (page.status_code, page.url.raw_path.decode()) == (200, expected)


def test_form_from_previous_session_is_offered_for_resubmission(origin):
    client = ConsoleClient(origin, "ada")
    client.log_in("ada")
    page = client.post("/jobs", text=MARKUP_TEXT)
    assert page.status_code == 403
    assert MARKUP_TEXT not in page.text
    assert (
        search_page(r'name="text"[^>]* value="([^"]*)"', client.submit_form(page, "/jobs"))
        == MARKUP_TEXT
    )


def test_login_wrong_passwords_are_audited_and_throttled(node, origin):
    client = ConsoleClient(origin)
    for _ in range(ATTEMPTS_PER_PAIR):
        assert "The name or the password is wrong" in get_page_text(client.log_in("ada", "wrong"))
    response = client.log_in("ada")
    assert (response.status_code, dict(client.http.cookies)) == (429, {})
    failures = [
        record for record in list_audit_records(node.database) if record.outcome == "failure"
    ]
    assert [record.actor for record in failures] == ["ada"] * ATTEMPTS_PER_PAIR


def test_admin_routes_as_viewer_are_refused_and_audited(node, origin):
    viewer = ConsoleClient(origin, "vic")
    assert "Audit" not in viewer.read("/")
    admin_routes = [route for route in ROUTES if re.fullmatch(ADMIN_ROUTE_PATTERN, route[1])]
    for method, url in admin_routes:
        response = viewer.post(url) if method == "POST" else viewer.get(url)
        assert "Only an admin" in get_page_text(response), url
    refusals = [
        record.actor for record in list_audit_records(node.database) if record.action == "refuse"
    ]
    assert refusals == ["vic"] * 9


def test_forms_wrong_csrf_token_are_refused(origin):
    admin, other = ConsoleClient(origin, "ada"), ConsoleClient(origin, "ada")
    for url in (url for method, url in ROUTES if method == "POST"):
        for ticket in ("", other.csrf_token, "é"):
            response = admin.post(url, ticket=ticket)
            assert response.status_code == 403, url
            assert "not from your current session" in get_page_text(response)


def test_forms_cross_origin_or_oversized_are_refused(origin):
    client = ConsoleClient(origin)
    form = {"name": "ada", "password": PASSWORD}
    for site in ("http://example.invalid", "null"):
        assert client.http.post("/login", data=form, headers={"Origin": site}).status_code == 403
    assert client.log_in("ada", "x" * MAX_FORM_BYTES).status_code == 413
    assert not client.http.cookies


def test_error_page_invalid_url_names_the_cause(origin):
    admin = ConsoleClient(origin, "ada")
    for url, status, expected_text in (
        ("/nowhere", 404, "no page at this URL"),
        ("/jobs/7", 404, "no job 7"),
        (f"/jobs/{2**70}", 404, "no page at this URL"),
        ("/jobs?state=odd", 400, "from their lists"),
        ("/jobs?since=someday", 400, "someday"),
        ("/jobs?search=0", 404, "search has expired"),
        ("/jobs?text=%00'%25", 200, "No job matches"),
        ("/audit?job=x", 400, "by its number"),
        ("/models/0", 404, "no model with that hash"),
    ):
        response = admin.get(url)
        assert (response.status_code, expected_text in get_page_text(response)) == (status, True), (
            get_page_text(response)
        )


def test_response_headers_forbid_caching_and_other_origins(origin):
    headers = ConsoleClient(origin, "vic").get("/jobs").headers
    assert headers["cache-control"] == "no-store"
    sources = {
        word for rule in headers["content-security-policy"].split(";") for word in rule.split()[1:]
    }
    assert sources == {"'self'", "'none'"}


def test_host_check_without_tls_accepts_only_loopback(tmp_path):
    with pytest.raises(ValidationError, match="needs a certificate"):
        ConsoleSettings(host="0.0.0.0")
    with serve_console_in_thread(create_node(tmp_path)) as origin:
        client = ConsoleClient(origin)
        for name, status in (("localhost:8000", 200), ("[::1]", 200), ("example.invalid", 421)):
            assert client.get("/login", headers={"Host": name}).status_code == status


def test_host_check_with_tls_accepts_any_name_but_not_http(tmp_path):
    tls = create_certificates(tmp_path / "tls")
    node = create_node(tmp_path, tls={"certificate": tls.certificate, "key": tls.key})
    add_users(node.database)
    with serve_console_in_thread(node) as origin:
        context = ssl.create_default_context(cafile=tls.ca)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # browsers accept a CA with no key usage
        client = ConsoleClient(origin, verify=context)
        assert client.get("/login", headers={"Host": "example.invalid"}).status_code == 200
        assert "; Secure" in client.log_in("ada").history[0].headers["set-cookie"]
        assert "No studies yet" in client.read("/")
        with pytest.raises(httpx.TransportError):
            ConsoleClient(origin.replace("https", "http")).get("/login")
