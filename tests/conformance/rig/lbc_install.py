"""Puts LBC's CRDs and webhooks into a cluster, from a source tree of LBC's."""

import base64
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rig import Json, RigError
from rig.kube import WEBHOOKS, Api

WEBHOOK_CONFIGURATION = "aws-load-balancer-webhook"  # the name in LBC's chart, for both kinds


def install_crds(api: Api, source: Path) -> None:
    """Gateway API's are left out, so LBC turns its Gateway support off."""
    paths = sorted((source / "config/crd/bases").glob("*.yaml"))
    if not paths:
        raise RigError(f"{source} is not LBC's source tree: it has no config/crd/bases")
    for path in paths:
        [crd] = _documents(path)
        api.define(crd)


def install_webhooks(api: Api, source: Path, port: int, certificate: bytes) -> None:
    """Point them at a loopback port. As in a real cluster, they stay when LBC stops."""
    directory = source / "config/webhook"
    patches = {
        hook["name"]: hook
        for path in directory.glob("*_patch.yaml")
        for document in _documents(path)
        for hook in document["webhooks"]
    }
    for configuration in _documents(directory / "manifests.yaml"):
        configuration["metadata"] = {"name": WEBHOOK_CONFIGURATION}
        for hook in configuration["webhooks"]:
            hook |= patches.get(hook["name"], {})
            hook["clientConfig"] = {
                "url": f"https://127.0.0.1:{port}{hook['clientConfig']['service']['path']}",
                "caBundle": base64.b64encode(certificate).decode(),
            }
        kind = WEBHOOKS.format(configuration["kind"].removesuffix("WebhookConfiguration").lower())
        if api.exists(f"{kind}/{WEBHOOK_CONFIGURATION}"):
            api.call("PATCH", f"{kind}/{WEBHOOK_CONFIGURATION}", configuration)
        else:
            api.call("POST", kind, configuration)


def write_certificate(directory: Path) -> bytes:
    """A self-signed one for 127.0.0.1, under the file names that LBC's webhook server reads."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "webhook")])
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(loopback, critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    directory.mkdir(exist_ok=True)
    (directory / "tls.crt").write_bytes(certificate)
    (directory / "tls.key").write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
    )
    return certificate


def _documents(path: Path) -> Iterator[Json]:
    return filter(None, yaml.safe_load_all(path.read_text()))
