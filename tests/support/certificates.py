"""Certificates as an administrator makes them with openssl, without RFC 5280's extensions."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.environment import find_program


@dataclass(frozen=True)
class CertificateAuthority:
    certificate: Path
    key: Path

    @classmethod
    def create(cls, directory, name):
        """Create a self-signed authority with plain `openssl req -x509`, which sets no keyUsage."""
        authority = cls(directory / f"{name}.pem", directory / f"{name}.key")
        _run_openssl(
            "req", "-x509", *_build_request_options(name, authority.key, authority.certificate)
        )
        return authority

    def issue(self, name, subject_alt_name="IP:127.0.0.1"):
        """Return the `certificate` and `key` settings of a new identity."""
        certificate, key, request, extensions = (
            self.key.with_name(f"{name}.{suffix}") for suffix in ("pem", "key", "csr", "ext")
        )
        extensions.write_text(f"subjectAltName = {subject_alt_name}\n")
        _run_openssl("req", "-new", *_build_request_options(name, key, request))
        _run_openssl(
            *("x509", "-req", "-in", request, "-extfile", extensions, "-out", certificate),
            *("-CA", self.certificate, "-CAkey", self.key, "-CAcreateserial"),
        )
        return {"certificate": certificate, "key": key}


def _build_request_options(name, key, output):
    return ["-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", "-keyout", key, "-out", output]


def _run_openssl(*arguments):
    subprocess.run([find_program("openssl"), *arguments], check=True, capture_output=True)
