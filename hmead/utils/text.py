"""Decoding text, and formatting it for messages."""

from collections.abc import Iterable, Sequence

lazy from bs4 import UnicodeDammit


def decode_text(data: bytes) -> str:
    """Decode UTF-8, Windows-1252, or any Unicode encoding that has a byte order mark."""
    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


def join_printable_lines(lines: Iterable[str]) -> str:
    """Join `lines` without control characters, so that they cannot hold terminal escapes."""
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines).rstrip()


def format_names(names: Sequence[str], max_count: int = 30) -> str:
    """Format up to `max_count` names as a comma-separated list that ends a sentence."""
    ending = ", ..." if len(names) > max_count else "."
    return ", ".join(name[:40] for name in names[:max_count]) + ending
