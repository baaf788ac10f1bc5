"""Conversion of the collections' descriptions of masses to BI-RADS shapes and margins."""

from collections.abc import Iterable, Mapping

from breastcad.core.categories import MassMargin, MassShape

# Each table is in descending order of suspicion. The current lexicon counts lobulated as oval.
_SHAPE_TERMS = {
    "irregular": MassShape.IRREGULAR,
    "round": MassShape.ROUND,
    "oval": MassShape.OVAL,
    "lobulated": MassShape.OVAL,
}
_MARGIN_TERMS = {
    "spiculated": MassMargin.SPICULATED,
    "speculated": MassMargin.SPICULATED,  # The spelling of CDD-CESM.
    "ill_defined": MassMargin.INDISTINCT,
    "indistinct": MassMargin.INDISTINCT,
    "microlobulated": MassMargin.MICROLOBULATED,
    "obscured": MassMargin.OBSCURED,
    "circumscribed": MassMargin.CIRCUMSCRIBED,
}


def parse_shape(words: Iterable[str]) -> MassShape | None:
    """Return the most suspicious shape among `words`, or None if there is none."""
    return _find_first_term(_SHAPE_TERMS, words)


def parse_margin(words: Iterable[str]) -> MassMargin | None:
    """Return the most suspicious margin among `words`, or None if there is none."""
    return _find_first_term(_MARGIN_TERMS, words)


def _find_first_term[Term](terms: Mapping[str, Term], words: Iterable[str]) -> Term | None:
    lowercase_words = {word.lower() for word in words}
    return next((term for word, term in terms.items() if word in lowercase_words), None)
