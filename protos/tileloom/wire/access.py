"""Addresses and secrets, as both ends read them."""

import ipaddress
import os
from pathlib import Path

from tileloom.wire.errors import InvalidSettings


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
        return host == "localhost"


def read_token(path: Path | None) -> str | None:
    """The bearer token in this file, else in TILELOOM_TOKEN."""
    token = path.read_text(encoding="utf-8-sig", errors="replace") if path else os.environ.get("TILELOOM_TOKEN")
    if token is None:
        return None
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InvalidSettings(f"{path or 'TILELOOM_TOKEN'} must hold one line of ASCII text: the token")
    return token
