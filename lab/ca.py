"""Istio's certificate service, with faults on demand."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import grpc
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from lab import pki, protos
from lab.network import Host
from lab.rpc import RpcServer
from lab.waiting import wait_until

_PORT = 15013


@dataclass(frozen=True)
class Issuance:
    """How to answer. The defaults are an honest CA's."""

    authority: pki.Authority | None = None  # Another root, or an intermediate, to sign with.
    roots: str | None = None  # PEM of the roots to deliver, in place of the signer's.
    identity: str | None = None  # A name to certify in place of the one asked for.
    lifetime: float | None = None  # Seconds, in place of those asked for. Negative: expired.
    backdate: float = pki.BACKDATE
    delay: float = 0.0  # Seconds.
    refuse: bool = False
    raw: bytes | None = None  # The whole answer, in place of a certificate.


@dataclass(frozen=True)
class CertificateRequest:
    identity: str
    impersonated: bool
    lifetime: int
    csr: x509.CertificateSigningRequest
    headers: Mapping[str, str]


class CaServer(RpcServer):
    def __init__(self, host: Host, credentials: pki.Credentials, authority: pki.Authority) -> None:
        method = grpc.unary_unary_rpc_method_handler(
            self._create, protos.message("istio.v1.auth.IstioCertificateRequest").FromString
        )
        handler = grpc.method_handlers_generic_handler(
            "istio.v1.auth.IstioCertificateService", {"CreateCertificate": method}
        )
        super().__init__(host, _PORT, credentials, handler)
        self.default = Issuance()
        self.overrides: dict[str, Issuance] = {}  # By the identity asked for.
        self.requests: list[CertificateRequest] = []
        self._authority = authority

    def requests_for(self, identity: str) -> list[CertificateRequest]:
        return [request for request in self.requests if request.identity == identity]

    def wait_for_requests(self, identity: str, count: int = 1) -> list[CertificateRequest]:
        wait_until(
            lambda: len(self.requests_for(identity)) >= count, f"{count} requests for {identity}"
        )
        return self.requests_for(identity)

    def _create(self, request: Any, context: Any) -> bytes:
        headers = self._authenticate(context)
        csr = x509.load_pem_x509_csr(request.csr.encode())
        key = csr.public_key()
        if not csr.is_signature_valid or not isinstance(key, ec.EllipticCurvePublicKey):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "expected a signed ECDSA request")
        assert isinstance(key, ec.EllipticCurvePublicKey)
        impersonated = "ImpersonatedIdentity" in request.metadata.fields
        identity = (
            request.metadata.fields["ImpersonatedIdentity"].string_value
            if impersonated
            else pki.uri_names(csr)[0]
        )
        plan = self.overrides.get(identity, self.default)
        self.requests.append(
            CertificateRequest(identity, impersonated, request.validity_duration, csr, headers)
        )

        time.sleep(plan.delay)
        if plan.refuse:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "the lab's CA refuses this identity")
        if plan.raw is not None:
            return plan.raw
        signer = plan.authority or self._authority
        lifetime = request.validity_duration if plan.lifetime is None else plan.lifetime
        chain = signer.sign(key, [plan.identity or identity], lifetime, plan.backdate)
        return protos.encode(
            "istio.v1.auth.IstioCertificateResponse", cert_chain=[*chain, plan.roots or signer.root]
        )
