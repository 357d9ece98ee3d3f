"""What a check can say."""

import ipaddress
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warn", "fail"]
    text: str
    fix: str | None = None


def ok(text: str) -> Finding:
    return Finding("ok", text)


def warn(text: str, fix: str) -> Finding:
    return Finding("warn", text, fix)


def fail(text: str, fix: str) -> Finding:
    """Work cannot go on, or data can be lost or read by strangers."""
    return Finding("fail", text, fix)


def is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
