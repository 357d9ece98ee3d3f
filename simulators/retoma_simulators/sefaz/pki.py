"""A test certificate authority, with certificates shaped like ICP-Brasil's A1. Nobody else trusts it."""

import ipaddress
import os
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import pkcs12

CA_CERTIFICATE = "ca.pem"
CA_IDENTITY = "ca-identity.pem"
SERVER_IDENTITY = "server-identity.pem"
# No secret: these certificates open nothing but the simulator.
PASSWORD = "test-certificate"

CNPJ_OID = x509.ObjectIdentifier("2.16.76.1.3.3")
PERSON_OID = x509.ObjectIdentifier("2.16.76.1.3.1")
LIFETIME = timedelta(days=3650)

Identity = tuple[rsa.RSAPrivateKey, x509.Certificate]


def ensure(data: Path) -> Path:
    """The folder of certificates under `data`, with the authority's and the server's in it."""
    folder = data.resolve() / "certificates"
    if not (folder / SERVER_IDENTITY).exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write_once(folder / CA_IDENTITY, _pem(_identity("Retoma test authority", [], None)))
        authority = _authority(folder)
        _write_once(folder / CA_CERTIFICATE, authority[1].public_bytes(serialization.Encoding.PEM))
        names = [x509.IPAddress(ipaddress.IPv4Address("127.0.0.1")), x509.DNSName("localhost")]
        _write_once(folder / SERVER_IDENTITY, _pem(_identity("SEFAZ simulator", names, authority)))
    return folder


def issuer_certificate(path: Path) -> bytes:
    """The PKCS#12 file at `path`, made on first use for the CNPJ or CPF that is the file's name."""
    if not path.exists():
        _write_once(path, issue(path.parent, path.stem))
    return path.read_bytes()


def issue(folder: Path, holder: str, lifetime: timedelta = LIFETIME) -> bytes:
    """A new PKCS#12 file for a CNPJ or CPF. Its lifetime counts from a day ago, so a shorter one is over."""
    # A person's field begins with a date of birth, and the CPF follows.
    oid, text = (CNPJ_OID, holder) if len(holder) == 14 else (PERSON_OID, f"01011990{holder}")
    octet_string = bytes([4, len(text)]) + text.encode()
    authority = _authority(folder)
    key, certificate = _identity(
        f"TEST ISSUER:{holder}", [x509.OtherName(oid, octet_string)], authority, lifetime
    )
    encryption = serialization.BestAvailableEncryption(PASSWORD.encode())
    return pkcs12.serialize_key_and_certificates(None, key, certificate, [authority[1]], encryption)


def holder_of(certificate: x509.Certificate) -> str | None:
    """The CNPJ or CPF that a certificate of this authority was issued to."""
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    for name in names.get_values_for_type(x509.OtherName):
        return name.value[2 if name.type_id == CNPJ_OID else 10 :].decode()
    return None


def acts_for(holder: str, taxpayer: str) -> bool:
    """Any branch of a company may act for another: they share the first eight characters."""
    return holder == taxpayer or (len(holder) == len(taxpayer) == 14 and holder[:8] == taxpayer[:8])


def _identity(
    name: str, other_names: list[x509.GeneralName], authority: Identity | None, lifetime: timedelta = LIFETIME
) -> Identity:
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, issuer = (authority[0], authority[1].subject) if authority else (key, subject)
    is_authority = authority is None
    start = datetime.now(UTC) - timedelta(days=1)
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=not is_authority,
        key_encipherment=not is_authority,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), start, start + lifetime
        )
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )
    if other_names:
        builder = builder.add_extension(x509.SubjectAlternativeName(other_names), critical=False)
    return key, builder.sign(signer, hashes.SHA256())


def _authority(folder: Path) -> Identity:
    pem = (folder / CA_IDENTITY).read_bytes()
    key = serialization.load_pem_private_key(pem, None)
    assert isinstance(key, rsa.RSAPrivateKey)
    return key, x509.load_pem_x509_certificate(pem)


def _pem(identity: Identity) -> bytes:
    key, certificate = identity
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private + certificate.public_bytes(pem)


def _write_once(path: Path, content: bytes) -> None:
    """Of several programs that race to make a file, the first wins, and none sees it half written."""
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(content)
        draft.flush()
        os.link(draft.name, path)
