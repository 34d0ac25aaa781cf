"""The manual's set-ups work as they are written, and the usual mistakes in following them are named."""

import re
import secrets
import ssl
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPSConnection
from pathlib import Path

import pytest

import covey
from covey.catalog import FEATURES
from covey.errors import Denied, Invalid, Unavailable
from covey.server.storage import open_storage
from covey.storage.blob_home import open_blob_store
from covey.storage.folder import Folder
from covey.storage.postgres import PostgresDatabase
from covey.transport.hosts import HostCheck
from tests.support.proxies import nginx_with
from tests.support.s3 import BUCKET
from tests.support.server import Server
from tests.support.services import free_port, require_service

DOCS = Path(__file__).parents[2] / "docs"


def block(page, language, changes):
    """The page's one block in that language, with this test's names in place of the page's."""
    [text] = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


@pytest.fixture
def role(postgres):
    """The name of a role and its database, made as the manual says, and their URL."""
    name = f"lab_{secrets.token_hex(4)}"
    for statement in block("storage.md", "sql", {"covey": name}).splitlines():
        postgres.execute(statement)
    return name, f"postgresql://{name}:PASSWORD@127.0.0.1:{postgres.port}/{name}"


@contextmanager
def site(folder, upstream):
    """Runs nginx as the manual sets it up, and gives its port. Its certificate is `cert.pem`."""
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=lab -addext subjectAltName=DNS:localhost"
    command = [require_service("openssl"), *request.split(), "-out", "cert.pem", "-keyout", "key.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    port = free_port()
    changes = {"listen 443": f"listen 127.0.0.1:{port}", ":7420/": f":{upstream}/", "/etc/lab": folder}
    with nginx_with(folder / "nginx", block("server.md", "nginx", changes)):
        yield port


@pytest.mark.slow
def test_the_manuals_role_policy_and_site_are_enough(role, minio, tmp_path, monkeypatch):
    keys = minio.keys_under(block("storage.md", "json", {":::lab": f":::{BUCKET}"}))
    monkeypatch.setenv("COVEY_CA", certificate := str(tmp_path / "cert.pem"))
    value = secrets.token_bytes(17 << 20)  # a multipart upload
    with (
        Server(tmp_path, "--blobs", f"s3://{BUCKET}/covey", database=role[1], env=keys) as server,
        site(tmp_path, server.port) as port,
        covey.connect(f"https://localhost:{port}/covey", token=server.token) as ws,
        closing(HTTPSConnection("localhost", port, context=ssl.create_default_context(cafile=certificate))) as browser,
    ):
        ws.pool("p").submit([value])
        assert ws.pool("p").get(1).definition == value
        browser.request("GET", f"/covey/ui/?token={server.token}")
        assert {"Path=/covey/", "Secure"} <= set(browser.getresponse().headers["Set-Cookie"].split("; "))

        for name, key in keys.items():
            monkeypatch.setenv(name, key)
        store = open_blob_store(f"s3://{BUCKET}/covey")
        [(key, _)] = store.sizes()
        store.delete(key)
        assert not list(store.sizes())
        with pytest.raises(Unavailable, match=r"AccessDenied.*s3:ListBucket"):
            open_blob_store(f"s3://{BUCKET}/other").write_label("w", "w")
    assert '" 413 ' not in (tmp_path / "nginx" / "access.log").read_text()


@pytest.mark.slow
def test_a_role_that_does_not_own_its_database_is_told_so(role, postgres):
    name, url = role
    postgres.execute(f"ALTER DATABASE {name} OWNER TO covey; GRANT ALL ON DATABASE {name} TO {name}")
    with closing(PostgresDatabase(url)) as database, pytest.raises(Unavailable, match=r"schema public.*OWNER TO"):
        database.migrate()


@pytest.mark.slow
def test_a_folder_is_not_mistaken_for_the_database_that_is_served_from_it(postgres_url, tmp_path, caplog):
    def warnings_of(action):
        caplog.clear()
        action()
        return caplog.text

    def serve():
        open_storage(tmp_path, postgres_url, None, FEATURES).close()

    def use_folder():
        with covey.connect(tmp_path) as ws:
            ws.pool("p").submit([1])

    assert warnings_of(serve) == ""
    with pytest.raises(covey.NotFound):
        Folder(tmp_path, FEATURES).open_existing()  # as `covey backup` does
    assert "COVEY_URL" in caplog.text
    warning = warnings_of(use_folder)
    assert re.search(r"postgresql://127\S+.*COVEY_URL", warning)
    Path(warning.split()[-1]).unlink()
    assert warnings_of(use_folder) == ""
    assert "covey move" in warnings_of(serve)


@pytest.mark.parametrize(
    ("variable", "mistake"),
    [
        ("AWS_ENDPOINT_URL", "127.0.0.1:1"),
        ("AWS_ENDPOINT_URL_S3", ""),
        ("AWS_ENDPOINT", "http://127.0.0.1:1 "),
        ("AWS_ACCESS_KEY_ID", "key\n"),
    ],
)
def test_a_malformed_variable_of_s3_is_named(monkeypatch, variable, mistake):
    for name, value in {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", variable: mistake}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Invalid, match=rf"^\${variable} "):
        open_blob_store("s3://lab/covey")


@pytest.mark.slow
def test_an_endpoints_trouble_with_tls_is_named(s3, tmp_path, monkeypatch):
    with site(tmp_path, 1) as port:
        plain = s3.environment["AWS_ENDPOINT_URL"].replace("http:", "https:")
        for endpoint, remedy in [(f"https://localhost:{port}", "SSL_CERT_FILE"), (plain, "try http://")]:
            monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
            with pytest.raises(Unavailable, match=remedy):
                open_blob_store(s3.url).read_label("w")


def test_a_proxys_name_that_was_not_allowed_is_refused_with_the_remedy():
    with pytest.raises(Denied, match="--allow-host"):
        HostCheck("127.0.0.1").check({b"host": b"127.0.0.1:7420", b"origin": b"https://lab.example.org"})
