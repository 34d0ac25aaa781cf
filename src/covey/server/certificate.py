"""The certificate of the servers that Covey starts by itself. Clients pin it, so it names no host and never expires."""

import datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from covey.storage.disk import explaining_disk_errors, write_secret_once
from covey.storage.turns import Turns
from covey.transport.hosting import Tls

FILE_NAME = "tls.pem"


def establish(folder: Path) -> Tls:
    """The folder's own, made on first use. The key is in the same file, so that the two always match."""
    turns = Turns(folder)
    path = turns.folder / FILE_NAME
    with explaining_disk_errors(folder):
        turns.begin()
        if not path.exists():
            write_secret_once(path, _generate())
    return Tls(path, path)


def _generate() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Covey workspace")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime.datetime(2000, 1, 1))
        .not_valid_after(datetime.datetime(9999, 12, 31, 23, 59, 59))  # RFC 5280's way to say never
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem) + secret
