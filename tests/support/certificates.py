"""Certificates as operators make them."""

import subprocess

import trustme

from tests.support.programs import need


def ca_without_key_usage():
    """A private CA from plain `openssl req -x509`. RFC 5280 asks for more extensions."""
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=private -keyout /dev/stdout"
    pem = subprocess.run(
        [need("openssl"), *options.split()], capture_output=True, check=True
    ).stdout
    return trustme.CA.from_pem(cert_bytes=pem, private_key_bytes=pem)
