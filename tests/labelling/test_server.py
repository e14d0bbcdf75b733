"""Who may talk to the page's server, and what it takes."""

import pytest

from detection.labelling.server import make_app

LOCAL = {"Host": "127.0.0.1:8000"}


@pytest.fixture
def client(photos, open_project):
    client = make_app(open_project(), "secret").test_client()
    client.environ_base["HTTP_X_TAB"] = client.post("/secret/api/tab").json["tab"]
    client.post("/secret/api/next", json={})
    return client


@pytest.mark.parametrize("route", ["", "main.js", "api/status", "photos/0.jpg"])
def test_every_route_needs_the_token_and_a_local_host_and_origin(route, client):
    assert client.get(f"/secret/{route}", headers=LOCAL | {"Origin": "http://127.0.0.1:8000"}).status_code == 200
    for path in (f"/{route}", f"/secreT/{route}", f"/猫/{route}"):
        assert client.get(path, headers=LOCAL).status_code == 403
    for stranger in (
        {"Host": "example.test"},
        {"Host": "localhost.example.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:9"},
    ):
        assert client.get(f"/secret/{route}", headers=LOCAL | stranger).status_code == 403


@pytest.mark.parametrize("route", ["photos/4.jpg", "photos/-1.jpg", "../server.py", "..%2Fserver.py", "api/photos/9"])
def test_it_serves_nothing_but_the_page_and_its_photos(route, client):
    assert client.get(f"/secret/{route}").status_code == 404


@pytest.mark.parametrize(
    "box",
    [
        (2, [0, 0, 1, 1]),
        (-1, [0, 0, 1, 1]),
        (0, [0.5, 0, 0.4, 1]),
        (0, [0, 0, 1, 7]),
        (0, [0, 0, 1]),
        (0, None),
        (2**40, [0, 0, 1, 1]),
    ],
)
def test_a_wrong_box_is_refused_and_stores_nothing(box, client):
    labels = {"status": "accepted", "boxes": [{"label": box[0], "corners": box[1]}]}
    assert client.put("/secret/api/photos/0", json={"labels": labels}).status_code in (400, 422)
    assert client.get("/secret/api/status").json["accepted"] == 0


def test_the_score_counts_a_photos_proposals_once(client):
    near, far = ({"label": 0, "corners": corners} for corners in ([0, 0, 0.5, 0.5], [0.6, 0.6, 1, 1]))
    for proposed in ([near, far, near | {"label": 1}], [near]):
        labels = {"status": "accepted", "boxes": [near | {"corners": [0, 0, 0.5, 0.45]}]}
        match = client.put("/secret/api/photos/0", json={"labels": labels, "proposed": proposed}).json["match"]
        assert match == {"matched": 1, "proposed": 3, "boxes": 1, "photos": 1}
