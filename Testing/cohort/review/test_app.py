"""Which requests the HTTP routes accept."""

import pytest

from SpineLabelerLib.cohort.review.app import create_app

TOKEN_QUERY = {"token": "right"}
ROUTES = ["/", "/static/common.js", "/version", "/scans", "/scans/{key}", "/scans/{key}/views/sagittal", "/tables"]


@pytest.fixture
def client(service):
    return create_app(service, TOKEN_QUERY["token"]).test_client()


@pytest.fixture
def key(keys):
    return keys["a.nii"]


@pytest.mark.parametrize("route", ROUTES)
def test_accepts_valid_token(client, key, route):
    assert client.get(route.format(key=key), query_string=TOKEN_QUERY).status_code == 200


@pytest.mark.parametrize("route", [*ROUTES, "/launch"])
def test_rejects_invalid_token(client, key, route):
    for query in ({}, {"token": ""}, {"token": "rïght"}):
        assert client.get(route.format(key=key), query_string=query).status_code == 403


@pytest.mark.parametrize("route", ROUTES)
def test_rejects_foreign_host_header(client, key, route):
    response = client.get(route.format(key=key), query_string=TOKEN_QUERY, headers={"Host": "elsewhere.invalid"})
    assert response.status_code == 403


def test_rejects_action_without_token(client, key):
    assert client.post(f"/scans/{key}", json={"action": "accept"}).status_code == 403


@pytest.mark.parametrize(
    "route",
    [
        "/scans/{key}/views/sagittal",
        "/scans/{key}/views/..%2f..%2f..%2foutside",
        "/scans/..%2fbatch",
        "/static/../app.py",
        "/summary.csv",
    ],
)
def test_serves_no_file_outside_batch_directory(client, batch_directory, key, tmp_path, route):
    (tmp_path / "outside.jpg").write_text("private content")
    view_path = batch_directory.path / "views" / f"{key}-sagittal.jpg"
    view_path.unlink()
    view_path.symlink_to(tmp_path / "outside.jpg")
    response = client.get(route.format(key=key), query_string=TOKEN_QUERY)
    assert response.status_code >= 400
    assert b"private content" not in response.data


@pytest.mark.parametrize(
    "action",
    [
        [],
        {"action": "delete"},
        {"action": "shift", "levels": "1"},
        {"action": "shift", "levels": 99},
        {"action": "name", "index": -1, "name": "L1"},
        {"action": "count", "variant": {"thoracic": 3, "lumbar": 5}},
        {"action": "undo"},
        {"action": "redo"},
    ],
)
def test_invalid_action_changes_nothing(client, batch_directory, key, action):
    original_state = batch_directory.load_state(key)
    body = action and action | {"revision": original_state.revision}
    assert client.post(f"/scans/{key}", query_string=TOKEN_QUERY, json=body).status_code == 400
    assert batch_directory.load_state(key) == original_state


def test_rejects_action_without_revision(client, key):
    assert client.post(f"/scans/{key}", query_string=TOKEN_QUERY, json={"action": "accept"}).status_code == 409
