"""File names as text. Systems spell one name in several ways, and under an ASCII locale Python does not decode it."""

import os
import re
import unicodedata

UNDECODED = re.compile("[\udc80-\udcff]+")


def decode_filename(name: str) -> str:
    """A name from the disk or the command line, with what the locale could not decode read as UTF-8."""
    return UNDECODED.sub(lambda run: run[0].encode(errors="surrogateescape").decode(errors="surrogateescape"), name)


def list_filename_variants(name: str) -> list[str]:
    """The spellings that a name from an annotation file may have on disk. macOS stores accents decomposed."""
    if name.isascii():
        return [name]
    forms = [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
    return list(dict.fromkeys([*forms, *(os.fsdecode(form.encode(errors="surrogatepass")) for form in forms)]))


def normalize_filename(name: str) -> str:
    """A key that is equal for names that a case- or normalization-insensitive file system treats as one."""
    return unicodedata.normalize("NFC", decode_filename(name)).casefold()


def escape_unprintable(text: str) -> str:
    """Escape line breaks and terminal control characters."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in decode_filename(text))
