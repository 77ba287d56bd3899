"""Addresses and secrets, as both ends read them."""

import ipaddress
import os
from dataclasses import dataclass
from pathlib import Path

from tileloom.wire.errors import InvalidSettings

File = str | os.PathLike[str] | None


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.strip().rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InvalidSettings(f"an address is HOST:PORT, such as 127.0.0.1:50051; got {address!r}")
    return host.strip("[]"), int(port)


def is_local(address: str) -> bool:
    """Whether HOST:PORT, or unix:PATH, stays within this machine."""
    if address.startswith("unix:"):
        return True
    host, _ = split_address(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_token(path: Path | None) -> str | None:
    """The bearer token in this file, else in TILELOOM_TOKEN."""
    token = path.read_text(encoding="utf-8-sig", errors="replace") if path else os.environ.get("TILELOOM_TOKEN")
    return None if token is None else check_token(token.strip(), str(path or "TILELOOM_TOKEN"))


def check_token(token: str, source: str = "token") -> str:
    if not (token and token == token.strip() and token.isascii() and token.isprintable()):
        raise InvalidSettings(f"{source} must hold one line of ASCII text: the token")
    return token


@dataclass(frozen=True, repr=False)
class Pem:
    """The contents of one end's TLS files."""

    ca: bytes | None
    key: bytes | None
    cert: bytes | None


def read_pem(ca: File, cert: File, key: File) -> Pem:
    """Parse each file that is given, since gRPC takes an empty or unreadable one as if there were none."""
    import ssl

    if (cert is None) != (key is None):
        raise InvalidSettings("a certificate needs both --cert and --key")

    def read(option: str, path: File) -> bytes | None:
        if path is None:
            return None
        if not Path(path).is_file():
            raise InvalidSettings(f"{option} {os.fspath(path)!r} is not a file")
        return Path(path).read_text(encoding="utf-8-sig", errors="replace").encode()

    def encrypted() -> bytes:
        raise InvalidSettings(f"--key {key} has a passphrase; remove it with `openssl pkey -in KEY -out NEW`")

    pem = Pem(read("--ca", ca), read("--key", key), read("--cert", cert))
    for option, path, text in (("--ca", ca, pem.ca), ("--cert", cert, pem.cert)):
        try:
            if text is not None:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise InvalidSettings(
                f"{option} {path} is empty, damaged, or not in PEM form (-----BEGIN CERTIFICATE-----)"
            ) from None
    try:
        if cert is not None:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(cert, key, encrypted)
    except ssl.SSLError as error:
        raise InvalidSettings(
            f"--key {key} is not the private key of --cert {cert} in PEM form ({error.reason or 'unreadable'})"
        ) from None
    return pem
