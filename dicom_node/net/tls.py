"""TLS contexts for both ends: 1.2 or later with forward secrecy (PS3.15 B.12, BCP 195)."""

import ssl

from dicom_node.net.peer import Tls
from models.errors import DermnodeError


class InvalidCertificateError(DermnodeError):
    """A certificate or key named in the settings cannot be used."""


def create_server_context(tls: Tls) -> ssl.SSLContext:
    """Return a context that requires client certificates if `tls.ca` is set.

    Raises InvalidCertificateError.
    """
    if tls.certificate is None:
        raise InvalidCertificateError("listening with TLS needs a certificate and its key")
    context = _create_context(ssl.Purpose.CLIENT_AUTH, tls)
    context.verify_mode = ssl.CERT_REQUIRED if tls.ca else ssl.CERT_NONE
    return context


def create_client_context(tls: Tls) -> ssl.SSLContext:
    """Return a context that verifies the peer against `tls.ca`, or else the system's CAs."""
    return _create_context(ssl.Purpose.SERVER_AUTH, tls)


def describe_connection_error(error: BaseException) -> str:
    """Return why a connection failed, without OpenSSL's source references."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"TLS: the certificate is not trusted ({error.verify_message.rstrip('.')})"
    if isinstance(error, ssl.SSLError):
        return f"TLS: {(error.reason or 'the connection was closed').replace('_', ' ').lower()}"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return (getattr(error, "strerror", None) or type(error).__name__).lower()


def _create_context(purpose: ssl.Purpose, tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(purpose, cafile=tls.ca)
        # RFC 5280 strict mode rejects a CA without keyUsage, as `openssl req -x509` creates it.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if tls.certificate:
            # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
            context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        files = ", ".join(str(path) for path in (tls.ca, tls.certificate, tls.key) if path)
        raise InvalidCertificateError(
            f"cannot load the TLS files {files}: {error.strerror}"
        ) from error
    return context
