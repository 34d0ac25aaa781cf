"""A real S3 service, MinIO, that listens on loopback and contacts nothing."""

import os
import re
import secrets
import subprocess
from dataclasses import dataclass

import pytest

from tests.support.services import free_port, require_service
from tests.support.waiting import eventually

BUCKET = "test"
QUIET = {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}


class Minio:
    def __init__(self, folder, port=None):
        self._program, self._curl = require_service("minio"), require_service("curl")
        self._folder = folder
        self._address = f"127.0.0.1:{port or free_port()}"
        self._user, self._secret = "covey", secrets.token_hex(8)
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{self._address}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": self._user,
            "AWS_SECRET_ACCESS_KEY": self._secret,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self):
        (self._folder / "data" / BUCKET).mkdir(parents=True)
        self.start()
        return self

    def __exit__(self, *exception):
        self.crash()

    def start(self):
        self.launch()
        eventually(self._is_ready)

    def launch(self):
        """Returns its process, without waiting for it to be ready."""
        login = {"MINIO_ROOT_USER": self._user, "MINIO_ROOT_PASSWORD": self._secret}
        environment = {"PATH": os.environ["PATH"], "HOME": str(self._folder), **QUIET, **login}
        with (self._folder / "log").open("a") as log:
            command = [self._program, "server", "--address", self._address, self._folder / "data"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        return self.process

    def crash(self):
        self.process.kill()
        self.process.wait()

    def request(self, method, path):
        """The body of a signed request's answer, or None if it failed."""
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{self._user}:{self._secret}"]
        options = ["-sf", "--noproxy", "*", "-m", "10", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-X", method]
        done = subprocess.run([self._curl, *signing, *options, f"http://{self._address}/{path}"], capture_output=True)
        return None if done.returncode else done.stdout.decode()

    def keys_under(self, policy):
        """The variables of a user who has only the rights in that policy."""
        signing = ["--aws-sigv4", "aws:amz:us-east-1:sts", "--user", f"{self._user}:{self._secret}"]
        form = ["--data", "Action=AssumeRole&Version=2011-06-15", "--data-urlencode", f"Policy={policy}"]
        command = [self._curl, "-sf", "--noproxy", "*", "-m", "30", *signing, *form, f"http://{self._address}/"]
        found = dict(re.findall(r"<(\w+)>([^<]+)", subprocess.check_output(command, text=True)))
        return self.environment | {
            "AWS_ACCESS_KEY_ID": found["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": found["SecretAccessKey"],
            "AWS_SESSION_TOKEN": found["SessionToken"],
        }

    def _is_ready(self):
        assert self.process.poll() is None, (self._folder / "log").read_text()
        return self.request("GET", BUCKET) is not None


@dataclass(frozen=True)
class Prefix:
    url: str
    environment: dict[str, str]


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def s3(minio, monkeypatch):
    """An empty place in a bucket. This process and its children get the variables that lead there, and no others."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    return Prefix(f"s3://{BUCKET}/{secrets.token_hex(4)}", minio.environment)
