"""Issuers' A1 certificates. Whatever is wrong with one parks the process until a person mends it."""

import pkgutil
import re
import secrets
import ssl
import tempfile
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import pkcs12

from retoma import Park
from retoma_fiscal.settings import PREFIX, Settings

# Where ICP-Brasil puts the holder's CNPJ, among the subject's alternative names.
CNPJ_OID = x509.ObjectIdentifier("2.16.76.1.3.3")
# Seconds for which a certificate is used without reading its file again.
FRESH_FOR = 1.0


@dataclass(frozen=True)
class Credential:
    certificate: x509.Certificate
    key: rsa.RSAPrivateKey = field(repr=False)
    tls: ssl.SSLContext


class Keyring:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._opened: dict[Path, tuple[bytes, Credential]] = {}
        self._opening = threading.Lock()
        self._checked: dict[str, tuple[float, Credential]] = {}

    def at_hand(self, issuer: str) -> Credential | None:
        """Never blocks."""
        fresh_until, credential = self._checked.get(issuer, (0, None))
        return credential if time.monotonic() < fresh_until else None

    def credential(self, issuer: str) -> Credential:
        """May block. The file is read again and again, so that a renewed certificate needs no restart."""
        if credential := self.at_hand(issuer):
            return credential
        if not self._settings.certificate:
            raise Park(f"Issuer {issuer} has no certificate. Set {PREFIX}CERTIFICATE to its A1 file.")
        path = Path(self._settings.certificate.replace("{issuer}", issuer))
        # Outside the lock, so that a slow answer about one issuer holds up no other.
        content = self._read(path)
        with self._opening:
            if path not in self._opened or self._opened[path][0] != content:
                self._opened[path] = content, self._open(path, content)
            credential = self._opened[path][1]
        if fault := unfit(credential.certificate, issuer, datetime.now(UTC)):
            raise Park(f"The certificate {path} {fault}.")
        self._checked[issuer] = time.monotonic() + FRESH_FOR, credential
        return credential

    def _read(self, path: Path) -> bytes:
        try:
            load = pkgutil.resolve_name(self._settings.certificate_loader)
        except (ImportError, AttributeError, ValueError) as error:
            raise Park(f"{PREFIX}CERTIFICATE_LOADER names no function: {error}") from None
        try:
            return bytes(load(path))
        except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
            # Other errors, such as those of a secret store that is away, pass without a person's help.
            raise Park(f"The certificate {path} cannot be read: {error.strerror or error}.") from None

    def _open(self, path: Path, content: bytes) -> Credential:
        password = self._settings.certificate_password.get_secret_value().encode(errors="surrogateescape")
        try:
            key, certificate, chain = pkcs12.load_key_and_certificates(content, password or None)
        except ValueError:
            raise Park(
                f"The certificate {path} is not a PKCS#12 file, or {PREFIX}CERTIFICATE_PASSWORD is wrong."
            ) from None
        if not isinstance(key, rsa.RSAPrivateKey) or certificate is None:
            raise Park(f"The certificate {path} does not hold an RSA private key with its certificate.")
        try:
            tls = ssl.create_default_context(cafile=self._settings.ca_bundle)
        except OSError as error:
            raise Park(f"{PREFIX}CA_BUNDLE cannot be read as PEM certificates: {error.strerror}.") from None
        try:
            _present(tls, key, [certificate, *chain])
        except ssl.SSLError as error:
            raise Park(f"The certificate {path} cannot be used for TLS: {error.reason}.") from None
        return Credential(certificate, key, tls)


def unfit(certificate: x509.Certificate, issuer: str, now: datetime) -> str | None:
    """Why SEFAZ would refuse this certificate for this issuer."""
    if now > certificate.not_valid_after_utc:
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d}"
    if now < certificate.not_valid_before_utc:
        return f"is not valid before {certificate.not_valid_before_utc:%Y-%m-%d %H:%M} UTC"
    # Branches of a company share the first eight characters, and may sign for each other.
    if (holder := _cnpj(certificate)) and holder[:8] != issuer[:8]:
        return f"belongs to CNPJ {holder}, which cannot sign for issuer {issuer}"
    return None


def _cnpj(certificate: x509.Certificate) -> str | None:
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            for name in extension.value.get_values_for_type(x509.OtherName):
                # The ASN.1 string type varies between authorities; the 14 characters come last.
                if name.type_id == CNPJ_OID and (found := re.search(rb"[0-9A-Z]{14}$", name.value)):
                    return found[0].decode()
    return None


def _present(tls: ssl.SSLContext, key: rsa.RSAPrivateKey, chain: list[x509.Certificate]) -> None:
    # `ssl` takes keys only from a file. This one is short-lived, and its password never leaves memory.
    password = secrets.token_hex(32).encode()
    pem = serialization.Encoding.PEM
    encryption = serialization.BestAvailableEncryption(password)
    with tempfile.NamedTemporaryFile() as file:
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption))
        file.writelines(certificate.public_bytes(pem) for certificate in chain)
        file.flush()
        tls.load_cert_chain(file.name, password=password)
