"""How a server's certificate is verified, the same on every version of Python.

Python 3.13 added two flags to its default context, so neither is left to the default.
"""

import ssl

# As in curl, a trusted certificate need not be a root.
FLAGS_ON = ssl.VERIFY_X509_PARTIAL_CHAIN
FLAGS_OFF = ssl.VERIFY_X509_STRICT


def client_context(
    ca_path: str | None, *, verify: bool = True, strict: bool = False
) -> ssl.SSLContext:
    """Trusts the certificates in that PEM file or, without one, the system's roots.

    `strict` refuses certificates that break RFC 5280, as a CA from `openssl req -x509` does.
    """
    context = ssl.create_default_context(cafile=ca_path)
    context.verify_flags = (context.verify_flags | FLAGS_ON) & ~FLAGS_OFF
    if strict:
        context.verify_flags |= ssl.VERIFY_X509_STRICT
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
