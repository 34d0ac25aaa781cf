"""Blobs in an S3 bucket, or in anything that speaks its protocol."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import chain, islice

from obstore.exceptions import BaseError
from obstore.store import S3Store

from covey.core.blob_store import PART_SIZE, BlobStore, Buffer, blob_name, label_name, recut
from covey.core.blobs import is_blob_key
from covey.errors import Invalid, Unavailable

UPLOAD_PART_SIZE = 2 * PART_SIZE  # S3 takes 10,000 parts, so a blob may have 160 GB
PARALLEL_PARTS = 3

_URL = re.compile(r"s3://(?P<bucket>[\w.-]+)(/(?P<prefix>[^?#]*))?", re.ASCII)
_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT")
# By a word in obstore's full account of an error.
_REMEDIES = {
    "<Code>AccessDenied<": "Covey needs s3:ListBucket on the bucket, and s3:GetObject, s3:PutObject, s3:DeleteObject "
    "and s3:AbortMultipartUpload under the prefix",
    "InvalidCertificate": "Its certificate is not trusted; name a private authority's in $SSL_CERT_FILE",
    "InvalidContentType": "It does not speak TLS; try http:// in $AWS_ENDPOINT_URL",
}


class S3BlobStore(BlobStore):
    """Takes its endpoint, region and credentials from the usual `AWS_` variables."""

    def __init__(self, url: str) -> None:
        match = _URL.fullmatch(url)
        if match is None:
            raise Invalid("an S3 location looks like s3://bucket/prefix; credentials go in the AWS_ variables")
        self.location = url.rstrip("/")
        _check_variables(url)
        try:
            self._store = S3Store(
                match["bucket"],
                prefix=(match["prefix"] or "").strip("/") or None,
                client_options={"allow_http": True, "connect_timeout": "2s", "timeout": "120s"},
                # Few, since callers try again by themselves, and say why they are waiting. The time includes the
                # request's own, so it must outlast the slowest.
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=180)},
                disable_bulk_delete=True,  # not every service has DeleteObjects
            )
        except (BaseError, ValueError) as error:
            raise Invalid(f"cannot use {url}: {_cause(error)}") from None

    def write(self, key: str, parts: Iterable[Buffer]) -> None:
        name = blob_name(key)
        pieces = recut(parts, UPLOAD_PART_SIZE)
        first = list(islice(pieces, 2))
        if len(first) < 2:
            with self._explaining_errors():
                self._store.put(name, b"".join(first), use_multipart=False)
        else:
            self._write_in_parts(name, chain(first, pieces))

    def read_into(self, key: str, buffer: memoryview, start: int = 0) -> None:
        for offset in range(0, len(buffer), PART_SIZE):
            window = buffer[offset : offset + PART_SIZE]
            try:
                with self._finding(key) as name:
                    part = self._store.get_range(name, start=start + offset, length=len(window))
            except Unavailable as error:
                raise (self._short(key) if "InvalidRange" in str(error) else error) from None
            if len(part) < len(window):
                raise self._short(key)
            window[:] = memoryview(part)

    def size(self, key: str) -> int:
        with self._finding(key) as name:
            return self._store.head(name)["size"]

    def sizes(self) -> Iterator[tuple[str, int]]:
        with self._explaining_errors():
            for entry in chain.from_iterable(self._store.list(chunk_size=1000)):
                if is_blob_key(key := entry["path"][3:]):
                    yield key, entry["size"]

    def delete(self, key: str) -> None:
        with self._explaining_errors():
            self._store.delete(blob_name(key))

    def read_label(self, workspace: str) -> str | None:
        with self._explaining_errors():
            try:
                return bytes(self._store.get(label_name(workspace)).bytes()).decode()
            except FileNotFoundError as error:
                if "NoSuchBucket" in str(error):
                    raise
                return None

    def write_label(self, workspace: str, label: str) -> None:
        with self._explaining_errors():
            self._store.put(label_name(workspace), label.encode())

    def _write_in_parts(self, name: str, pieces: Iterable[bytearray]) -> None:
        failures: list[Exception] = []

        def watched() -> Iterator[bytearray]:
            try:
                yield from pieces
            except Exception as failure:  # the caller's own, which must not pass for one of S3's
                failures.append(failure)
                raise

        try:
            with self._explaining_errors():
                self._store.put(name, watched(), chunk_size=UPLOAD_PART_SIZE, max_concurrency=PARALLEL_PARTS)
        except Exception as error:
            raise (failures[0] if failures else error) from None

    @contextmanager
    def _finding(self, key: str) -> Iterator[str]:
        with self._explaining_errors():
            try:
                yield blob_name(key)
            except FileNotFoundError:
                raise self._missing(key) from None

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            remedies = [remedy for sign, remedy in _REMEDIES.items() if sign in str(error)]
            raise Unavailable(". ".join([f"cannot use {self.location}: {_cause(error)}", *remedies])) from None


def _check_variables(url: str) -> None:
    # obstore would ask the machine's metadata service, whatever this variable says.
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true" and not any(map(os.getenv, _CREDENTIALS)):
        raise Invalid(f"there are no credentials for {url}: set $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY")
    # And on these it would panic, at its first request.
    for name in _ENDPOINTS:
        if name in os.environ and not re.fullmatch(r"(?i)https?://[^\s/]\S*", os.environ[name]):
            raise Invalid(f"${name} must be a URL such as https://minio.lab:9000, or else unset")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "AWS_REGION"):
        if not os.environ.get(name, "").isprintable():
            raise Invalid(f"${name} holds a line break or another control character")


def _cause(error: Exception) -> str:
    """S3's own words if it answered, else the gist of obstore's many lines."""
    text = str(error)
    if answer := re.search(r"<Code>(\w+)</Code>\s*<Message>(.*?)</Message>", text):
        return f"{answer[2].rstrip('.')} ({answer[1]})"
    root = re.findall(r'message: "([^"]+)"', text)
    return ": ".join([text.partition("\n")[0], *root[-1:]])
