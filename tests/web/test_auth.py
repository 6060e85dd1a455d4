"""Host and Origin checks, and password sign-in."""

import pytest

from pigbridge.web import auth
from tests.helpers.web_server import PHONE, SAME_ORIGIN_HEADERS, WebClient, run_barn_server

PASSWORD = "correct horse"


@pytest.mark.parametrize(
    ("server_host", "request_host", "expected_status"),
    [
        *(("127.0.0.1", name, 200) for name in ("127.0.0.1:8642", "localhost", "[::1]:80")),
        *(("127.0.0.1", name, 400) for name in ("example.org", "127.0.0.1.example.org", "192.0.2.7", "a b", "[::")),
        ("0.0.0.0", "192.0.2.7:8642", 200),
        ("0.0.0.0", "example.org", 400),
        ("barn.example.org", "barn.example.org", 200),
    ],
)
def test_host_header_must_name_server(reported_pen, server_host, request_host, expected_status):
    client = WebClient(reported_pen.output_directory, server_host, PASSWORD).client
    assert client.get("/healthz", environ_overrides={"HTTP_HOST": request_host}).status_code == expected_status


@pytest.mark.parametrize("origin", [None, "null", "http://example.org", "http://localhost:1"])
def test_cross_origin_request_changes_nothing(reported_pen, origin):
    client, original_text = WebClient(reported_pen.output_directory).client, reported_pen.pen_file.read_text()
    form, headers = {"action": "name", "pig": 1, "tag": "A"}, {"Origin": origin} if origin else {}
    for path in ("", "calibrate/save"):
        assert client.post(f"/pens/pen/{path}", data=form, headers=headers).status_code == 403
    client.get("/pens/pen/", data=form, query_string=form)
    assert reported_pen.pen_file.read_text() == original_text


def test_password_is_required_and_session_survives_restart(reported_pen, monkeypatch):
    client = WebClient(reported_pen.output_directory, "0.0.0.0", PASSWORD).client

    def post_form(path, **fields):
        return client.post(path, data=fields, headers=SAME_ORIGIN_HEADERS).status_code

    paths = ("/", "/pens/pen/", "/pens/pen/latest.jpg", "/pens/pen/pigs.csv", "/pens/nobody/", "/metrics")
    assert {client.get(path).status_code for path in paths} == {401}
    assert post_form("/pens/pen/", action="name", pig=1, tag="A") == 401
    assert client.get("/metrics", auth=("", PASSWORD)).status_code == 200
    monkeypatch.setattr(auth, "_LOCKOUT_S", 1e6)
    assert post_form("/", password="wrong") == 401
    assert post_form("/", password=PASSWORD) == 429
    monkeypatch.setattr(auth, "_LOCKOUT_S", -1)
    assert post_form("/", password=PASSWORD) == 303

    cookie = next(iter(client._cookies.values()))
    for password, expected_status in ((PASSWORD, 200), ("another one", 401)):
        restarted_client = WebClient(reported_pen.output_directory, "0.0.0.0", password).client
        restarted_client.set_cookie(restarted_client.application.config["SESSION_COOKIE_NAME"], cookie.value)
        assert restarted_client.get("/").status_code == expected_status


def test_touch_device_signs_in_and_loads_no_external_resources(reported_pen, open_page):
    with run_barn_server(reported_pen.output_directory, PASSWORD) as (root_url, _):
        page, requested_urls = open_page(**PHONE), []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(f"{root_url}pens/pen/calibrate/")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button").tap()
        page.get_by_role("button", name="Save").tap()
        page.get_by_text("There is nothing to save.").wait_for()
    assert len(requested_urls) > 5
    assert all(url.startswith(root_url) for url in requested_urls)
