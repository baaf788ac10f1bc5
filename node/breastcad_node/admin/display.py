"""Formatting of times, sizes, counts and names for the dashboard and the terminal."""

import re
from datetime import datetime

_UNIT_SECONDS = {"days": 86_400, "h": 3600, "min": 60}


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit that gives at least 2, such as "90 s" or "3 min"."""
    for unit, unit_seconds in _UNIT_SECONDS.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    decimal_places = 2 if seconds < 1 else 1 if seconds < 10 else 0
    return f"{max(seconds, 0):.{decimal_places}f} s"


def format_age(timestamp: datetime, now: datetime) -> str:
    """Format the time from `timestamp` to `now`."""
    return format_duration((now - timestamp).total_seconds())


def format_local_time(timestamp: datetime) -> str:
    """Format an aware `timestamp` to the second, in this machine's time zone."""
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M:%S}"


def format_gigabytes(byte_count: int) -> str:
    """Format `byte_count` in decimal gigabytes."""
    decimal_places = 1 if byte_count < 1e11 else 0
    return f"{byte_count / 1e9:,.{decimal_places}f} GB"


def format_person_name(dicom_name: str) -> str:
    """Format Family^Given^Middle as "Family, Given Middle", in each component group."""
    groups = (group.partition("^") for group in dicom_name.split("="))
    names = (f"{family}, {rest.replace('^', ' ')}".strip(", ") for family, _, rest in groups)
    return "=".join(names).rstrip("=")


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun`, which takes an "s" in the plural."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_dicom_date(dicom_date: str) -> str:
    """Insert hyphens into YYYYMMDD. Any other text is returned unchanged."""
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", dicom_date)


def format_sentence(message: str) -> str:
    """Give an error `message` a capital initial and one final period."""
    return message[:1].upper() + message[1:].removesuffix(".") + "."
