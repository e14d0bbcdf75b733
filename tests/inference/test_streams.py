"""Network streams, from small servers of our own on loopback."""

import os
import re
import ssl
import struct
import threading
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import cv2
import pytest
import trustme

from helpers import cli, noise, python, write_clip

FRAMES = [cv2.imencode(".jpg", noise(seed, (128, 96)))[1].tobytes() for seed in range(40)]


@contextmanager
def serving(answer, tls=None):
    """Yield host and port of a server that calls `answer(request, send)` until that returns true."""

    class Handler(StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                while request := b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n"), b"")).decode():
                    if answer(request, self.wfile.write):
                        return

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def motion_jpeg(request, send):
    send(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=next\r\n\r\n")
    for frame in FRAMES:
        send(b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(frame), frame))
    return True


def rtsp(request, send):
    """RFC 2326 over TCP, with each JPEG as one RTP packet of RFC 2435."""
    status, headers, body = "200 OK", "Session: 1\r\n", ""
    if request.startswith("DESCRIBE"):
        body = "v=0\r\ns=-\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\nm=video 0 RTP/AVP 26\r\na=control:track\r\n"
    elif request.startswith("SETUP"):
        status = "200 OK" if "RTP/AVP/TCP" in request else "461 Unsupported Transport"
        headers += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
    number = re.search(r"CSeq: (\d+)", request)[1]
    send(f"RTSP/1.0 {status}\r\nCSeq: {number}\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    for index, frame in enumerate(FRAMES if request.startswith("PLAY") else ()):
        packet = struct.pack(">BBHII", 0x80, 0x80 | 26, index, 3600 * index, 1) + bytes([0, 0, 0, 0, 1, 95, 16, 12])
        packet += frame[frame.index(b"\xff\xda") + 14 : -2]
        send(b"$\0" + struct.pack(">H", len(packet)) + packet)
    return request.startswith("PLAY")


@pytest.mark.parametrize(("scheme", "answer"), [("http", motion_jpeg), ("rtsp", rtsp)])
def test_a_stream_that_drops_is_an_error_and_its_results_are_kept(scheme, answer, colours, tmp_path):
    with serving(answer) as host:
        address = f"{scheme}://me:secret@{host}/door?token=secret"
        said = cli("predict", colours, address, "--video-format", "webm", "--output", "out", "--json")
    assert said.status == 2
    assert f"{scheme}://{host}/door dropped after {len(said.json['images'])} frames" in said.err
    assert len(said.json["images"]) >= len(FRAMES) - 2  # the decoder may hold the last ones back
    assert "secret" not in said.out + said.err
    assert (tmp_path / "out/door.webm").exists()


@pytest.mark.parametrize(("share", "status"), [(1, 0), (0.7, 2)])
def test_a_served_file_ends_well_only_if_it_is_whole(share, status, colours, tmp_path):
    video = cv2.VideoWriter("a.mkv", cv2.VideoWriter.fourcc(*"MJPG"), 10, (120, 80))
    for seed in range(30):
        video.write(noise(seed))
    video.release()
    content = (tmp_path / "a.mkv").read_bytes()
    with serving(lambda request, send: send(b"HTTP/1.0 200 OK\r\n\r\n" + content[: int(share * len(content))])) as host:
        said = cli("predict", colours, f"http://{host}/a.mkv", "--no-pictures", "--json")
    assert (said.status, len(said.json["images"])) == (status, pytest.approx(30 * share, abs=2))


def test_https_trusts_the_systems_roots_without_ssl_cert_file(colours):
    """The system's file of roots is played by one that holds an authority of our own."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("roots.pem")
    content = write_clip("a.mkv", [noise(0)] * 5).read_bytes()
    program = (
        "import ssl, sys; paths = ssl.get_default_verify_paths()._replace(cafile='roots.pem');"
        "ssl.get_default_verify_paths = lambda: paths; from detection.cli import main; sys.exit(main())"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SSL_CERT")}
    with serving(lambda request, send: send(b"HTTP/1.0 200 OK\r\n\r\n" + content), tls) as host:
        said = python(program, "predict", colours, f"https://{host}/a.mkv", "--no-pictures", "--json", env=environment)
    assert (said.status, len(said.json["images"])) == (0, 5), said.err
