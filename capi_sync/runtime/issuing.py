"""Issuing a server's certificates, and the steps by which one replaces another.

Each certificate has its own authority, whose key is thrown away, so the Secret can sign nothing.
"""

import ipaddress
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

BACKDATING = timedelta(hours=1)
"""For an API server whose clock is behind ours."""
LONGEST_OVERLAP = timedelta(minutes=10)


@dataclass(frozen=True)
class Pair:
    certificate: x509.Certificate
    key: bytes

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    @property
    def issued(self) -> datetime:
        return self.certificate.not_valid_before_utc + BACKDATING

    @property
    def lifetime(self) -> timedelta:
        return self.certificate.not_valid_after_utc - self.issued

    def serves(self, hosts: Set[str], now: datetime) -> bool:
        names = self.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        return now < self.certificate.not_valid_after_utc and all(
            _general_name(host) in list(names.value) for host in hosts
        )


@dataclass(frozen=True)
class Certificates:
    authorities: tuple[x509.Certificate, ...] = ()
    current: Pair | None = None
    next: Pair | None = None
    """Issued, and not to be served until every API server trusts its authority."""

    @property
    def bundle(self) -> bytes:
        return b"".join(each.public_bytes(Encoding.PEM) for each in self.authorities)

    def to_files(self) -> dict[str, bytes]:
        files = {"ca.crt": self.bundle}
        for name, pair in (("tls", self.current), ("next", self.next)):
            files |= {f"{name}.crt": pair.pem, f"{name}.key": pair.key} if pair else {}
        return files

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "Certificates":
        """Whatever is damaged counts as missing, and is issued again."""
        try:
            authorities = tuple(x509.load_pem_x509_certificates(files.get("ca.crt", b"")))
        except ValueError:
            return cls()
        return cls(authorities, *(_read_pair(files, name, authorities) for name in ("tls", "next")))


def advance(
    state: Certificates, hosts: Set[str], lifetime: timedelta, now: datetime, *, trusted: bool
) -> Certificates:
    """Take the next step. `trusted` says that every configuration has the state's bundle."""
    valid = tuple(each for each in state.authorities if now < each.not_valid_after_utc)
    current, following = state.current, state.next
    if following is not None and not following.serves(hosts, now):
        following = None
    if current is None or now >= current.certificate.not_valid_after_utc:
        if following is None:
            authority, following = _issue(hosts, lifetime, now)
            valid += (authority,)
        return Certificates(valid, following)

    fits = current.serves(hosts, now)
    if following is not None:
        overlap = min(following.lifetime / 10, LONGEST_OVERLAP)
        if trusted and (not fits or now >= following.issued + overlap):
            return Certificates(valid, following)
    elif not fits or now >= current.issued + min(current.lifetime, lifetime) * 2 / 3:
        authority, following = _issue(hosts, lifetime, now)
        valid += (authority,)
    return replace(state, authorities=valid, next=following)


def _read_pair(
    files: Mapping[str, bytes], name: str, authorities: Iterable[x509.Certificate]
) -> Pair | None:
    try:
        pair = Pair(x509.load_pem_x509_certificate(files[f"{name}.crt"]), files[f"{name}.key"])
        pair.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        if load_pem_private_key(pair.key, None).public_key() != pair.certificate.public_key():
            return None
    except (KeyError, ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
        return None
    for authority in authorities:
        with suppress(ValueError, TypeError, InvalidSignature):
            pair.certificate.verify_directly_issued_by(authority)
            return pair
    return None


def _issue(hosts: Set[str], lifetime: timedelta, now: datetime) -> tuple[x509.Certificate, Pair]:
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = f"webhook-ca-{x509.random_serial_number() % 2**32:08x}"

    def sign(
        name: str, holder: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> x509.Certificate:
        is_authority = holder is signer
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, issuer)]),
            subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]),
            public_key=holder.public_key(),
            serial_number=x509.random_serial_number(),
        )
        builder = builder.not_valid_before(now - BACKDATING).not_valid_after(now + lifetime)
        usage = x509.KeyUsage(True, False, False, False, False, is_authority, False, False, False)
        for extension in (x509.BasicConstraints(is_authority, None), usage):
            builder = builder.add_extension(extension, critical=True)
        for other in (
            x509.SubjectKeyIdentifier.from_public_key(holder.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(other, critical=False)
        return builder.sign(signer, hashes.SHA256())

    names = x509.SubjectAlternativeName(map(_general_name, sorted(hosts)))
    leaf = sign("webhook", key, names, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]))
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return sign(issuer, signer), Pair(leaf, private)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
