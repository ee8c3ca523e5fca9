"""Keeps users' text, such as a file's name, as text."""

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def printable(text: str) -> str:
    """Spells out control characters, which could drive a terminal, and undecodable bytes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def spreadsheet_cell(text: str, prefix: str) -> str:
    """Puts `prefix` before what a spreadsheet would run as a formula."""
    return prefix + text if text.lstrip(" ").startswith(FORMULA_STARTS) else text
