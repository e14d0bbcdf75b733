"""Downloads, from a hub of our own on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from helpers import python

CONTENT, REVISION = b"the published weights", "a" * 40
DIGEST = hashlib.sha256(CONTENT).hexdigest()
DOWNLOAD = f"""
from backbones import WeightsError, hub
hub._PINS["own/model"] = hub._Pin({REVISION!r}, {DIGEST!r})
try:
    print(hub.download("own/model").read_text())
except WeightsError as error:
    print(error)
"""


@pytest.fixture
def hub(tmp_path):
    """Gives a function that downloads once. The server first answers with `statuses`, and then with `content`."""
    state = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            is_pinned = self.path == f"/own/model/resolve/{REVISION}/model.safetensors"
            self.send_response(next(state["statuses"], 200) if is_pinned else 404)
            headers = {"X-Repo-Commit": REVISION, "ETag": DIGEST, "Content-Length": len(CONTENT)}
            for name, value in (headers | {"RateLimit": '"resolvers";r=0;t=0'}).items():
                self.send_header(name, str(value))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(state["content"])

    def download(statuses=(), content=CONTENT):
        state.update(statuses=iter(statuses), content=content)
        return python(DOWNLOAD, env={"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)})

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield download
        server.shutdown()


def test_only_the_pinned_file_is_taken_and_a_damaged_copy_is_fetched_again(hub, tmp_path):
    assert "is not the file that was published" in hub(content=bytes(len(CONTENT))).out
    assert "in place of the damaged" in hub([403] * 9).out
    assert hub().out == hub([403] * 9).out == f"{CONTENT.decode()}\n"


def test_a_refusal_keeps_its_cause_and_a_wait_is_announced(hub):
    assert "403 Forbidden" in hub([403] * 9).out
    said = hub([429, 429])
    assert (said.out, "Rate limited. Waiting" in said.err) == (f"{CONTENT.decode()}\n", True)
