"""Certificates with the fields that kubeadm and Cluster API give theirs."""

import ipaddress
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.rsa import generate_private_key
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


@dataclass
class Issued:
    name: x509.Name
    key: object
    pem: bytes

    @property
    def key_pem(self):
        return key_pem(self.key)


def new_key(*, rsa=False):
    return generate_private_key(65537, 2048) if rsa else ec.generate_private_key(ec.SECP256R1())


def key_pem(key, form=PrivateFormat.TraditionalOpenSSL):
    return key.private_bytes(Encoding.PEM, form, NoEncryption())


def authority(maker, parent=None):
    """Cluster API's has the serial number 0, which RFC 5280 forbids, and a path length of 0."""
    capi = maker == "cluster-api"
    key = new_key(rsa=capi)
    builder = (
        x509.CertificateBuilder(serial_number=0 if capi else x509.random_serial_number())
        .add_extension(x509.BasicConstraints(True, 0 if capi else None), critical=True)
        .add_extension(_usage(signs_certificates=True), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
    if not capi:
        builder = builder.add_extension(_names(["kubernetes"]), critical=False)
    with warnings.catch_warnings(action="ignore"):  # It is about the serial number.
        return _signed(builder, "intermediate" if parent else "kubernetes", key, parent, 3650)


def issue(parent, common_name, names=(), *, client=False, key=None, days=365, key_id=True):
    purpose = ExtendedKeyUsageOID.CLIENT_AUTH if client else ExtendedKeyUsageOID.SERVER_AUTH
    builder = (
        x509.CertificateBuilder(serial_number=x509.random_serial_number())
        .add_extension(_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
        .add_extension(x509.BasicConstraints(False, None), critical=True)
    )
    if names:
        builder = builder.add_extension(_names(names), critical=False)
    return _signed(builder, common_name, key or new_key(), parent, days, key_id)


def _usage(*, signs_certificates):
    return x509.KeyUsage(True, False, True, False, False, signs_certificates, False, False, False)


def _names(names):
    return x509.SubjectAlternativeName(
        x509.IPAddress(ipaddress.ip_address(each)) if each[0].isdigit() else x509.DNSName(each)
        for each in names
    )


def _signed(builder, common_name, key, parent, days, key_id=True):
    name, now = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)]), datetime.now(UTC)
    if parent and key_id:
        identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(parent.key.public_key())
        builder = builder.add_extension(identifier, critical=False)
    certificate = (
        builder.subject_name(name)
        .issuer_name(parent.name if parent else name)
        .public_key(key.public_key())
        .not_valid_before(now - timedelta(days=2))
        .not_valid_after(now + timedelta(days=days))
        .sign(parent.key if parent else key, hashes.SHA256())
    )
    return Issued(name, key, certificate.public_bytes(Encoding.PEM))
