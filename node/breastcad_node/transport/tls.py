"""TLS 1.2 or later, with certificates from PEM files."""

import ssl

from breastcad_node.logs import describe_error
from breastcad_node.settings import SettingsError, TlsSettings


def create_server_context(tls: TlsSettings) -> ssl.SSLContext:
    """Return a server's context, which requires a client certificate if `tls.trusted` is set.

    Raises `SettingsError` if a file cannot be used.
    """
    context = _create_context(ssl.Purpose.CLIENT_AUTH, tls)
    context.verify_mode = ssl.CERT_REQUIRED if tls.trusted else ssl.CERT_NONE
    return context


def create_client_context(tls: TlsSettings) -> ssl.SSLContext:
    """Return a client's context, which trusts `tls.trusted` or else the system's authorities.

    Raises `SettingsError` if a file cannot be used.
    """
    return _create_context(ssl.Purpose.SERVER_AUTH, tls)


def describe_connection_error(error: BaseException, address: str) -> str:
    """Return a clause for an `error` on a connection to `address`, which names a TLS failure."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLError):
        return f"TLS with {address} failed ({getattr(cause, 'verify_message', cause.reason)})"
    return f"no answer from {address}"


def _create_context(purpose: ssl.Purpose, tls: TlsSettings) -> ssl.SSLContext:
    files = f"{tls.trusted}"
    try:
        context = ssl.create_default_context(purpose, cafile=tls.trusted)
        if tls.certificate:
            files = f"{tls.certificate} with the key {tls.key}"
            context.load_cert_chain(tls.certificate, tls.key, password="")  # never prompt
    except ssl.SSLError:
        raise SettingsError(
            f"tls: cannot use {files}: give PEM files that match, and a key without a password"
        ) from None
    except OSError as error:
        raise SettingsError(f"tls: cannot read {files}: {describe_error(error)}") from None
    # Strict mode requires RFC 5280 extensions, such as keyUsage, that `openssl req -x509` omits.
    # The signature chain, the validity period and the host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
