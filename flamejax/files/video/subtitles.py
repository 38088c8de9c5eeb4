"""Recognize the subtitle cues in which drones and dashcams record their location."""

import re

_LOCATION = re.compile(
    r"""
      (?<![a-z]) (gps|gnss|lat|latitude|lon|lng|longt?itude)  # GPS (8.5, 47.3), "lat": 473769000
        ([\s"']* [:=(] \W* [nsew]? \W* \d | \W* \d+ [.,] \d)
    | \d [.,] \d{4} .* \d [.,] \d{4}                          # Two numbers with four decimals
    | \d \. \d{3,} [\s,;/+-]+ \d+ \. \d{3}                    # 47.377, 8.542
    | \d [.,] \d{2,} [\s,°]* (?-i:[NS]) \b .* \d              # 4807.038,N,01131.000,E (NMEA)
    | \b (?-i:[NS]) [\s:]* \d+ [.,] \d{2} .* \d               # N47.37 E8.54
    | \d \s* (°|º|deg) \s* [\d.]+ \s* ['\u2032\u2019]         # 47°22'36.8"N
    """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_ASS_OVERRIDE = re.compile(r"\{\\[^}]*\}")  # It may have screen coordinates, as in {\pos(1.5,2.5)}.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
# The types of the boxes that may follow the text of a mov_text sample (3GPP TS 26.245).
_TEXT_MODIFIER = re.compile(rb"blnk|dlay|encd|hclr|hlit|href|krok|styl|tbox|twrp")


def is_telemetry(payload: bytes, codec: str) -> bool:
    """Return whether a text subtitle packet has coordinates, or binary data that may hold them."""
    if codec == "mov_text":  # A 16-bit length, the text, and then boxes.
        end = 2 + int.from_bytes(payload[:2])
        if payload[end:].strip(b"\0") and not _TEXT_MODIFIER.match(payload, end + 4):
            return True
        payload = payload[2:end]
    encoding = "utf-16" if payload.startswith((b"\xfe\xff", b"\xff\xfe")) else "utf-8"
    text = _ASS_OVERRIDE.sub("", payload.decode(encoding, "replace").rstrip("\0"))
    return bool(_CONTROL_CHARACTER.search(text) or _LOCATION.search(text))
