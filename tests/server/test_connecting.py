"""Each way of not getting through gives one message with the cause."""

import http.server
import socket
import ssl
import subprocess
import sys
import threading
import time

import pytest

import covey
from covey.transport import endpoint, wire
from tests.support.processes import Processes
from tests.support.proxies import nginx
from tests.support.server import Server
from tests.support.services import free_port, require_service
from tests.support.waiting import eventually

pytestmark = pytest.mark.backends("sqlite")


def refusal(url, token="a-token", error=covey.Unavailable):
    with covey.connect(url, token=token) as ws, pytest.raises(error) as raised:
        ws.runs()
    return str(raised.value)


def only_message(process, code):
    (line,) = process.finish(code).err.splitlines()
    return line


@pytest.mark.slow
def test_a_wrong_url_gives_one_message(tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    with Processes(tmp_path, {}) as processes:
        message = only_message(processes.covey("token", "list", "--url", url), 3)
    assert message == f"error: cannot reach {url}: connection refused"


@pytest.mark.slow
def test_an_address_that_never_answers_is_given_up_within_five_seconds():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        started = time.monotonic()
        assert "no answer within 3 s" in refusal(f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert time.monotonic() - started < 5


@pytest.mark.slow
def test_another_kind_of_server_is_named_and_never_sees_the_token():
    seen = []

    class Other(http.server.BaseHTTPRequestHandler):
        def parse_request(self):
            is_good = super().parse_request()
            seen.append(str(self.headers))
            return is_good

    with http.server.HTTPServer(("127.0.0.1", 0), Other) as other:
        threading.Thread(target=other.serve_forever, args=[0.05]).start()
        try:
            assert "is not a Covey server" in refusal(f"http://127.0.0.1:{other.server_port}")
        finally:
            other.shutdown()
    assert seen
    assert "a-token" not in "".join(seen)


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://", "http://127.0.0.1:99999", "http://a b", "http://[::1"])
def test_what_cannot_be_a_url_is_refused_at_once(url):
    with pytest.raises(covey.Invalid, match="neither a folder nor a server's URL"):
        covey.connect(url)


def test_a_wrong_token_gives_one_message(processes):
    message = only_message(processes.covey("token", "list", env={"COVEY_TOKEN": "wrong"}), 3)
    assert message == "error: the server does not accept this token: it is wrong, or was revoked"


@pytest.mark.parametrize("path", ["/ui/", "/v1"])
def test_a_url_with_a_path_that_is_not_a_proxys_gives_the_one_to_use(shared_server, path):
    message = refusal(shared_server.url + path, shared_server.token, covey.Invalid)
    assert f"not at {path.rstrip('/')}; try {shared_server.url}, or if a proxy" in message


def test_a_missing_token_says_how_to_give_one(shared_server):
    assert "$COVEY_TOKEN" in refusal(shared_server.url, None, covey.Denied)


def test_a_client_that_is_too_new_is_told_to_upgrade_the_server(shared_server, monkeypatch):
    monkeypatch.setattr(wire, "OWN_VERSION", b"99.0.0")
    message = refusal(shared_server.url, shared_server.token, covey.Conflict)
    assert (
        message
        == f"this client has Covey 99.0.0, which is too new for the server's {covey.__version__}; upgrade the server"
    )


def test_a_port_in_use_gives_one_message_and_creates_nothing(shared_server, processes):
    message = only_message(processes.covey("serve", "--port", shared_server.port), 2)
    assert f"port {shared_server.port} on 127.0.0.1 is in use" in message
    assert not (processes.folder / ".covey").exists()


def test_a_worker_waits_for_its_server_which_gets_its_port_back_straight_after_a_kill(server, clients):
    with server.connect() as ws, socket.create_connection(("127.0.0.1", server.port)):
        ws.pool("p").submit([1, 2])
        server.kill()
        worker = clients.python('print(ws.pool("p").work(abs))')
        eventually(lambda: "still trying" in worker.err)
        server.start()
    assert worker.finish().out == "2\n"
    assert worker.err.splitlines() == [
        f"cannot reach {server.url}: connection refused (still trying)",
        f"{server.url} is available again",
    ]


def test_tls_works_once_the_authority_is_named(tmp_path, monkeypatch):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([require_service("openssl"), *request.split(), *options], check=True, capture_output=True)
    monkeypatch.setattr("covey.transport.remote.Remote.persistence", 0)
    with Server(tmp_path, "--tls-cert", certificate, "--tls-key", key) as server:
        assert "set $COVEY_CA" in refusal(server.url, error=covey.Denied)
        assert "use https://" in refusal(server.url.replace("https", "http"))
        monkeypatch.setenv("COVEY_CA", str(key))
        assert "$COVEY_CA must name" in refusal(server.url, error=covey.Invalid)
        monkeypatch.setenv("COVEY_CA", str(certificate))
        misnamed = refusal(server.url.replace("127.0.0.1", "localhost"), error=covey.Denied)
        assert "not valid for 'localhost'. Reach the server by a name that its certificate lists" in misnamed
        with server.connect() as ws:
            ws.pool("p").submit([bytes(20_000_000)])
            assert ws.pool("p").get(1).definition == bytes(20_000_000)
        assert server.process.err.endswith(f" at {server.url}\n")


def test_https_to_a_server_without_tls_suggests_http(shared_server, monkeypatch):
    monkeypatch.setattr("covey.transport.remote.Remote.persistence", 0)
    assert "should it be http://?" in refusal(shared_server.url.replace("http", "https"))


@pytest.mark.backends("sqlite")
def test_a_pools_worker_on_a_server_loads_no_database_and_no_other_feature(ws):
    ws.pool("tasks").submit([1])
    ws.pool("tasks").work(lambda _: list(sys.modules), processes=1)
    assert not {"sqlite3", "covey.catalog", "covey.federations", "covey.exchanges"} & {
        *next(ws.pool("tasks").tasks()).result
    }


def test_an_authority_that_fails_the_strict_check_is_not_taken_for_an_unknown_one(tmp_path, monkeypatch):
    """One made as most guides do, without a key usage."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    new = [require_service("openssl"), *request.split()]
    signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for options in ("-subj /CN=ca -out ca.pem -keyout ca.key", f"-subj /CN=lab -out lab.pem -keyout lab.key {signed}"):
        subprocess.run([*new, *options.split()], cwd=tmp_path, check=True, capture_output=True)
    monkeypatch.setenv("COVEY_CA", authority := str(tmp_path / "ca.pem"))
    endpoint._tls_context(authority).verify_flags |= ssl.VERIFY_X509_STRICT  # the default from Python 3.13 on
    with Server(tmp_path, "--tls-cert", tmp_path / "lab.pem", "--tls-key", tmp_path / "lab.key") as server:
        message = refusal(server.url, error=covey.Denied)
    assert "does not include key usage extension. Python 3.13" in message
    assert "COVEY_CA" not in message


@pytest.mark.parametrize(
    ("target", "named"),
    [("https://127.0.0.1:1/covey$request_uri", "https://127.0.0.1:1/covey"), ("/login?secret=1", "{url}/login")],
)
def test_a_redirect_names_the_address_and_is_not_followed(tmp_path, monkeypatch, target, named):
    monkeypatch.setattr("covey.transport.remote.Remote.persistence", 0)
    with nginx(tmp_path / "nginx", 1, directives=f"absolute_redirect off; return 308 {target};") as url:
        assert f"{url} redirects to {named.format(url=url)} (HTTP 308)" in refusal(url)
    assert f'"covey/{covey.__version__}"' in (tmp_path / "nginx" / "access.log").read_text()


@pytest.mark.slow
def test_a_proxys_rate_limit_is_waited_out(shared_server, tmp_path, monkeypatch):
    monkeypatch.setattr("covey.transport.remote.Remote.persistence", 0)
    limit = "limit_req zone=all burst=2 nodelay; limit_req_status 429; add_header Retry-After 1 always;"
    value = bytes(range(256)) * 20_000  # in six parts
    with (
        nginx(tmp_path / "nginx", shared_server.port, directives=limit) as url,
        covey.connect(url, token=shared_server.token) as ws,
    ):
        ws.pool("p").submit([value])
        assert ws.pool("p").get(1).definition == value
    assert 0 < (tmp_path / "nginx" / "access.log").read_text().count('" 429 ') < 15
