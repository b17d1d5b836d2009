"""Certificate authorities and the certificates that they sign."""

import datetime
import ssl
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

DAY = 24 * 3600.0
BACKDATE = 120.0  # Seconds, as istiod allows for clock skew.


@dataclass(frozen=True)
class Credentials:
    """A key with its certificate and intermediates, and the roots that its owner trusts; PEM."""

    key: str
    chain: Sequence[str]
    roots: str

    def load_into(self, context: ssl.SSLContext) -> None:
        with tempfile.NamedTemporaryFile("w") as file:  # The ssl module takes keys only by path.
            file.write(self.key + "".join(self.chain))
            file.flush()
            context.load_cert_chain(file.name)


class Authority:
    """A root or, given a parent, an intermediate. Unless `is_ca`, it has no right to sign.

    It has the key of `twin`, if that is given. Without `names_issuer`, its certificate has no
    authority key identifier. `extensions` are critical.
    """

    def __init__(
        self,
        name: str = "lab root",
        parent: "Authority | None" = None,
        *,
        is_ca: bool = True,
        twin: "Authority | None" = None,
        lifetime: float = 365 * DAY,
        backdate: float = DAY,
        names_issuer: bool = True,
        extensions: Sequence[x509.ExtensionType] = (),
    ) -> None:
        self._key: ec.EllipticCurvePrivateKey = (
            twin._key if twin else ec.generate_private_key(ec.SECP256R1())
        )
        self._name = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, name)])
        builder = (
            _builder(self._name, self._key.public_key(), lifetime, backdate)
            .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
            .add_extension(_key_usage(authority=True), critical=True)
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=True)
        self.certificate = pem = (parent or self)._finish(builder, names_issuer)
        self.root: str = parent.root if parent else pem
        self.intermediates: list[str] = [pem, *parent.intermediates] if parent else []

    @property
    def key(self) -> str:
        return _key_pem(self._key)

    def sign(
        self,
        key: ec.EllipticCurvePublicKey,
        names: Sequence[str],
        lifetime: float = DAY,
        backdate: float = BACKDATE,
    ) -> list[str]:
        """A leaf for URIs or DNS names, then intermediates. A negative lifetime is already over."""
        alternatives = [
            x509.UniformResourceIdentifier(name) if "://" in name else x509.DNSName(name)
            for name in names
        ]
        purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        builder = (
            _builder(x509.Name([]), key, lifetime, backdate)
            .add_extension(x509.SubjectAlternativeName(alternatives), critical=True)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(authority=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
        )
        return [self._finish(builder), *self.intermediates]

    def issue(
        self,
        *names: str,
        lifetime: float = DAY,
        backdate: float = BACKDATE,
        roots: str | None = None,
    ) -> Credentials:
        """A new key and its certificate. The owner trusts this authority's root, or `roots`."""
        key = ec.generate_private_key(ec.SECP256R1())
        chain = self.sign(key.public_key(), names, lifetime, backdate)
        return Credentials(_key_pem(key), chain, roots or self.root)

    def revoke(self, *certificates: str) -> str:
        """A PEM revocation list."""
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateRevocationListBuilder().issuer_name(self._name)
        builder = builder.last_update(now).next_update(now + datetime.timedelta(seconds=DAY))
        for pem in certificates:
            serial = x509.load_pem_x509_certificate(pem.encode()).serial_number
            entry = x509.RevokedCertificateBuilder().serial_number(serial).revocation_date(now)
            builder = builder.add_revoked_certificate(entry.build())
        signed = builder.sign(self._key, hashes.SHA256())
        return str(signed.public_bytes(serialization.Encoding.PEM).decode())

    def _finish(self, builder: x509.CertificateBuilder, names_issuer: bool = True) -> str:
        builder = builder.issuer_name(self._name)
        if names_issuer:
            issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
            builder = builder.add_extension(issuer, critical=False)
        certificate = builder.sign(self._key, hashes.SHA256())
        return str(certificate.public_bytes(serialization.Encoding.PEM).decode())


def uri_names(signed: x509.Certificate | x509.CertificateSigningRequest) -> list[str]:
    names = signed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return list(names.get_values_for_type(x509.UniformResourceIdentifier))


def _key_pem(key: ec.EllipticCurvePrivateKey) -> str:
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    return str(key.private_bytes(*form, serialization.NoEncryption()).decode())


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePublicKey, lifetime: float, backdate: float
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now + datetime.timedelta(seconds=min(lifetime, 0) - backdate))
        .not_valid_after(now + datetime.timedelta(seconds=lifetime))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _key_usage(authority: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=authority,
        crl_sign=authority,
        encipher_only=False,
        decipher_only=False,
    )
