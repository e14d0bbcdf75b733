"""Serves the labelling page to this machine's user alone."""

import hashlib
import hmac
import json
import logging
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import flask
import msgspec
from waitress.server import create_server
from werkzeug.exceptions import BadRequest, Conflict, Forbidden, Gone, HTTPException, NotFound

from detection.labelling.photos import FULL_SIDE, PREVIEW_SIDE, Boxes, Labels, Photo, crop, picture
from detection.labelling.project import Project
from detection.utils.errors import InputError
from detection.utils.privacy import cache_folder

T = TypeVar("T")
_LOOPBACK = "127.0.0.1"
_MOST_REQUEST_BYTES = 8 * 2**20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",  # the address holds the token
    "X-Content-Type-Options": "nosniff",
}
_SCRIPT_TYPES = {"js": "text/javascript", "css": "text/css"}  # which Windows' registry may get wrong


class _Edit(msgspec.Struct):
    labels: Labels
    proposed: Boxes | None = None


class _HeldEdit(_Edit, kw_only=True):
    """One that the page could not save before the server ended."""

    key: tuple[int, str]
    classNames: list[str]


class _Position(msgspec.Struct):
    after: int | None = None


class _Change(msgspec.Struct):
    label: int
    newLabel: int | None = None
    chosen: set[tuple[int, int]] | None = None


@contextmanager
def listening(project: Project, port: int) -> Iterator[tuple[str, Callable[[], None]]]:
    """Open the port. Yield the page's address, and the function that answers until it is interrupted.

    A folder gets the port that it had, since the browser keeps unsaved edits by that. After a kill it also gets the
    same token, so that a page that is still open goes on.
    """
    file = cache_folder() / f"label-{hashlib.sha256(os.fsencode(project.store.folder)).hexdigest()[:16]}.json"
    last_port, token = 0, ""
    with suppress(OSError, ValueError):
        last_port, token = json.loads(file.read_bytes())
    token = token or secrets.token_urlsafe(24)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = _server(make_app(project, token), port, last_port)

    def remember(token: str) -> None:
        with suppress(OSError):
            file.write_text(json.dumps([int(server.effective_port), token]))

    try:
        remember(token)
        yield f"http://{_LOOPBACK}:{server.effective_port}/{token}/", server.run
    finally:
        remember("")
        server.close()


def _server(app: flask.Flask, port: int, last_port: int) -> Any:
    create = partial(create_server, app, host=_LOOPBACK, max_request_body_size=_MOST_REQUEST_BYTES)
    if last_port and not port:
        with suppress(OSError):
            return create(port=last_port)
    try:
        return create(port=port)
    except (OSError, OverflowError, ValueError) as error:
        raise InputError(f"Cannot listen on --port {port}: {error}. Choose another, or leave it out.") from error


def make_app(project: Project, token: str) -> flask.Flask:
    """Every route lies below the token. Of several tabs, only the one that was opened last may change anything."""
    app = flask.Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = _MOST_REQUEST_BYTES
    app.before_request(lambda: _refuse_strangers(token))
    app.after_request(_with_headers)
    app.register_error_handler(InputError, lambda error: ({"error": str(error)}, 422))
    app.register_error_handler(HTTPException, lambda error: ({"error": error.description}, error.code))
    routes, newest_tab = flask.Blueprint("label", __name__, url_prefix=f"/{token}"), ""

    @contextmanager
    def changing() -> Iterator[None]:
        with project.lock:
            if not newest_tab:
                raise Gone("The command has been started anew.")
            if flask.request.headers.get("X-Tab") != newest_tab:
                raise Conflict("The page has been opened in another tab. To go on here instead, reload it.")
            yield

    def numbered(number: int) -> Photo:
        if number >= len(project.photos):
            raise NotFound("There is no such photo.")
        return project.photos[number]

    @routes.get("/", defaults={"name": "index.html"})
    @routes.get("/<name>")
    def page(name: str) -> flask.Response:
        return flask.send_from_directory("page", name, mimetype=_SCRIPT_TYPES.get(name.rpartition(".")[2]))

    @routes.post("/api/tab")
    def open_tab() -> flask.Response:
        nonlocal newest_tab
        with project.lock:
            newest_tab = secrets.token_hex(8)
            return _json({"tab": newest_tab, "photos": project.listing()})

    @routes.get("/api/status")
    def status() -> flask.Response:
        with changing():
            return _json(project.status())

    @routes.post("/api/next")
    def next_photo() -> flask.Response:
        with changing():
            return _json({"id": project.next_id(_body(_Position).after)})

    @routes.get("/api/photos/<int:number>")
    def show(number: int) -> flask.Response:
        with changing():
            return _json(project.show(numbered(number)))

    @routes.put("/api/photos/<int:number>")
    def save(number: int) -> flask.Response:
        with changing():
            project.save(numbered(number), (edit := _body(_Edit)).labels, edit.proposed)
            return _json(project.status())

    @routes.put("/api/held")
    def save_held() -> flask.Response:
        with changing():
            edit, names = _body(_HeldEdit), project.store.class_names
            places = {label: names.index(name) for label, name in enumerate(edit.classNames) if name in names}
            if any(box.label not in places for box in edit.labels.boxes):
                raise InputError("An unsaved change has a class that is gone. Add that class again, and reload.")
            project.save(project.find(*edit.key), edit.labels.relabelled(places), None)
            return _json({"photos": project.listing()})

    @routes.get("/api/classes/<int:label>")
    def boxes_of(label: int) -> flask.Response:
        with changing():
            return _json(project.boxes_of(label))

    @routes.post("/api/changes")
    def change_boxes() -> flask.Response:
        with changing():
            project.change_boxes((change := _body(_Change)).label, change.newLabel, change.chosen)
            return _json({"photos": project.listing(), "status": project.status()})

    @routes.delete("/api/changes")
    def undo_change() -> flask.Response:
        with changing():
            project.undo_change()
            return _json({"photos": project.listing(), "status": project.status()})

    @routes.put("/api/classes")
    def set_classes() -> flask.Response:
        with changing():
            project.store.set_classes(_body(list[str]))
            return _json(project.status())

    @routes.get("/photos/<int:number>.jpg")
    def pixels(number: int) -> flask.Response:
        side = FULL_SIDE if "full" in flask.request.args else PREVIEW_SIDE
        content = picture(numbered(number), side)
        return flask.Response(content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=60"})

    @routes.get("/crops/<int:number>.jpg")
    def cropped(number: int) -> flask.Response:
        corners = flask.request.args.getlist("corner", float)
        if len(corners) != 4 or not all(0 <= each <= 1 for each in corners):
            raise BadRequest("A crop has four corners from 0 to 1.")
        content = crop(numbered(number), corners)
        return flask.Response(content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=600"})

    app.register_blueprint(routes)
    return app


def _refuse_strangers(token: str) -> None:
    """A foreign Host means DNS rebinding, and a foreign Origin another site's script."""
    request = flask.request
    host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
    is_local = host.partition(":")[0] in (_LOOPBACK, "localhost") and origin in (None, f"http://{host}")
    if not (is_local and hmac.compare_digest(request.path.split("/")[1].encode(), token.encode())):
        raise Forbidden("Open the address that `boxwright label` printed.")


def _with_headers(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    return response


def _body(shape: type[T]) -> T:
    try:
        return msgspec.json.decode(flask.request.get_data(), type=shape)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise BadRequest(str(error)) from error


def _json(content: Any) -> flask.Response:
    return flask.Response(msgspec.json.encode(content), mimetype="application/json")
