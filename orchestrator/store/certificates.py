"""The workspace's own certificate authority, and the certificate that it gives the embedded server."""

import ipaddress
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from orchestrator.host.files import PRIVATE, write_atomically

_PEM = serialization.Encoding.PEM
_AUTHORITY = x509.Name.from_rfc4514_string("CN=hexworks workspace")
_SERVER = x509.Name.from_rfc4514_string("CN=hexworks database")
# No node's clock can be wrong enough to find a certificate too young or too old.
_VALID = datetime(2000, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)


def _text(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _certificate(
    name: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    *extensions: x509.ExtensionType,
) -> bytes:
    builder = x509.CertificateBuilder(_AUTHORITY, name, key.public_key(), x509.random_serial_number(), *_VALID)
    builder = builder.add_extension(x509.BasicConstraints(ca=key is signer, path_length=None), critical=True)
    for extension in (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        *extensions,
    ):
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(signer, hashes.SHA256()).public_bytes(_PEM)


def _authority_key(authority: Path) -> ec.EllipticCurvePrivateKey:
    path = authority.with_suffix(".key")
    if authority.exists() and path.exists():
        stored = serialization.load_pem_private_key(path.read_bytes(), None)
        if isinstance(stored, ec.EllipticCurvePrivateKey):
            return stored
    key = ec.generate_private_key(ec.SECP256R1())
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    write_atomically(path, _text(key), PRIVATE)
    write_atomically(authority, _certificate(_AUTHORITY, key, key, signs_certificates))
    return key


def issue(authority: Path, host: str) -> Path:
    """A file with a new key and a certificate for `host`. The authority is made once, so clients go on trusting it."""
    try:
        name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host)
    key, path = ec.generate_private_key(ec.SECP256R1()), authority.with_name("server.pem")
    certificate = _certificate(_SERVER, key, _authority_key(authority), x509.SubjectAlternativeName([name]))
    write_atomically(path, _text(key) + certificate, PRIVATE)
    return path
