"""The listening socket, the launch URL, and the `review` command that starts them."""

import os
import sys
from http.client import HTTPConnection
from queue import Queue
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest

from SpineLabelerLib.cohort.review.server import serve_review_page


def fetch_response(url):
    """Return the response to a GET of `url`, without following a redirect."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=60)
    connection.request("GET", f"{parts.path}?{parts.query}")
    response = connection.getresponse()
    connection.close()
    return response


@pytest.fixture
def urls(batch_directory):
    with serve_review_page(batch_directory) as urls:
        yield urls


def test_listens_on_loopback_only(urls):
    addresses = [socket.laddr for socket in psutil.Process().net_connections() if socket.status == "LISTEN"]
    assert {address.ip for address in addresses if address.port == urlsplit(urls.page_url).port} == {"127.0.0.1"}


def test_launch_url_does_not_contain_token(urls):
    assert parse_qs(urlsplit(urls.page_url).query)["token"][0] not in urls.launch_url


def test_launch_url_works_once(urls):
    assert [fetch_response(urls.launch_url).status for _ in range(2)] == [302, 403]


def test_wrong_launch_code_does_not_use_up_launch_url(urls):
    assert fetch_response(urls.launch_url + "x").status == 403
    assert fetch_response(urls.launch_url).status == 302


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux exposes the URL to other users")
def test_launch_url_rejects_other_user(urls, monkeypatch):
    other_uid = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: other_uid)
    assert fetch_response(urls.launch_url).status == 403


def test_command_opens_page_without_a_file(run_command, batch_directory, monkeypatch):
    """A sandboxed browser cannot read the user's temporary files."""
    opened_urls, page_urls, page_statuses = Queue(), [], []

    def follow_redirect():
        launch_url = opened_urls.get(timeout=60)
        page_urls.append(f"http://{urlsplit(launch_url).netloc}{fetch_response(launch_url).getheader('Location')}")
        page_statuses.append(fetch_response(page_urls[0]).status)

    monkeypatch.setattr("webbrowser.open", opened_urls.put)
    monkeypatch.setattr("SpineLabelerLib.cli.review._wait_for_interrupt", follow_redirect)
    exit_code, stdout, stderr = run_command("review", batch_directory.path)
    assert (exit_code, stderr) == (0, "")
    assert page_urls[0] in stdout
    assert page_statuses == [200]


def test_command_rejects_other_directory(run_command, tmp_path):
    assert "not a batch" in run_command("review", tmp_path, "--no-browser")[2]


def test_command_names_missing_extra(run_command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "SpineLabelerLib.cohort.review.server", None)
    assert "`review` extra" in run_command("review", tmp_path, "--no-browser")[2]
