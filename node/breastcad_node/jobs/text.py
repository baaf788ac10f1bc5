"""Text for the job table's columns: reasons, and values that senders wrote."""

import unicodedata

MAX_TEXT_LENGTH = 2000

# At up to four bytes a character, this fits in a row of a Postgres index.
_MAX_SEARCH_TEXT_LENGTH = 600
_SEPARATORS = str.maketrans("^=,", "   ")
_PUNCTUATION = str.maketrans("", "", "-_./'`´‘’ʼ‐‑–—")  # noqa: RUF001
# Letters that Unicode does not decompose into a base letter and an accent.
_BASE_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}  # noqa: RUF001
)
_DIGRAPHS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa", "đ": "dj"})


def sanitize_text(text: str, *, max_length: int = MAX_TEXT_LENGTH) -> str:
    """Truncate `text` and replace control characters, such as the NUL that Postgres rejects."""
    return "".join(c if c.isprintable() or c == "\u3000" else "\ufffd" for c in text[:max_length])


def normalize_search_text(text: str) -> str:
    """Return every spelling of every word of `text`, which a search matches by substring."""
    spellings = (each for word in split_search_words(text) for each in list_spellings(word))
    return " ".join(spellings)[:_MAX_SEARCH_TEXT_LENGTH]


def split_search_words(text: str) -> list[str]:
    """Split `text` at spaces and at the separators of a DICOM name."""
    return text.translate(_SEPARATORS).split()


def list_spellings(word: str) -> list[str]:
    """Return `word` without case, punctuation or accents: "muller" and "mueller" for "Müller".

    SQLite itself folds only ASCII.
    """
    folded = unicodedata.normalize("NFKC", word.translate(_PUNCTUATION)).casefold()
    spellings = map(_remove_accents, (folded, folded.translate(_DIGRAPHS)))
    return list(dict.fromkeys(filter(None, spellings)))


def _remove_accents(text: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return "".join(letters).translate(_BASE_LETTERS)


def join_reasons(*reasons: str | None) -> str | None:
    """Join the non-empty `reasons` into one, or return None if there are none."""
    return " | ".join(filter(None, reasons)) or None
