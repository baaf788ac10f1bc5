"""Parsers of a table's cells. Each raises `ValueError` or `KeyError` for text that it rejects."""

import math
import re
import unicodedata
from functools import lru_cache

from breastcad.core.cases import Outcome
from breastcad.core.categories import Side

_SIDES = (
    dict.fromkeys(("l", "lt", "left"), Side.LEFT)
    | dict.fromkeys(("r", "rt", "right"), Side.RIGHT)
    | dict.fromkeys(("b", "both", "bilateral", "bilat", "l r", "r l", "left and right"))
)
_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "positive", "pos"), True) | dict.fromkeys(
    ("0", "false", "no", "n", "negative", "neg"), False
)
_DECISIONS = (
    _FLAGS
    | dict.fromkeys(("recall", "recalled", "abnormal", "assess", "assessment"), True)
    | dict.fromkeys(
        ("no recall", "not recalled", "normal", "routine", "routine recall", "rr"), False
    )
)
_DETECTION_MODES = (
    _FLAGS
    | dict.fromkeys(("interval", "interval cancer", "ic"), True)
    | dict.fromkeys(("screen", "screening", "screen detected", "sdc"), False)
)

# Terms are removed from the text in this order, so that a negation or a lesion of uncertain
# potential is consumed before the malignant term that it contains.
_OUTCOME_TERMS = (
    (
        Outcome.NORMAL,
        r"(no|not|non|negative for|no evidence of) (malignant|malignancy|cancer|carcinoma)"
        r"|cancer free|^neg(ative)?$|normal|nad|no findings?|no abnormality|routine recall|b1",
    ),
    (
        Outcome.BENIGN,
        r"benign( without callback)?|(?<!pleomorphic )(lobular carcinoma in situ|lcis)"
        r"|fibroadenomas?|fibroadenomata|fa|cysts?|papillomas?|fibrocystic|fcc|hyperplasia|adh|alh"
        r"|udh|fea|flat epithelial atypia|radial scar|complex sclerosing lesion|adenosis|pash"
        r"|fat necrosis|hamartoma|lipoma|fibrosis|ectasia|mastitis|abscess|metaplasia"
        r"|columnar cell|intramammary lymph node|b2|b3",
    ),
    (
        Outcome.MALIGNANT,
        r"malignant|malignancy|cancer|(adeno)?carcinoma|ca|idc|ilc|ibc|imc|dcis|nst|invasive"
        r"|infiltrating|(angio)?sarcoma|lymphoma|metastasis|paget( s)?|b5[a-d]?",
    ),
)
_OUTCOME_PATTERNS = [(outcome, re.compile(rf"\b({terms})\b")) for outcome, terms in _OUTCOME_TERMS]
_QUALIFIERS = re.compile(
    r"\b(and|with|of|in situ|breast|tissue|left|right|bilateral|duct|ductal|intraductal|lobular"
    r"|mammary|tubular|mucinous|medullary|(micro)?papillary|cribriform|metaplastic|apocrine|mixed"
    r"|inflammatory|multifocal|no special type|nos|phyllodes|tumou?r|disease|changes?|simple"
    r"|sclerosing|stromal|atypical|usual|interval|screen detected|(low|intermediate|high) grade"
    r"|(grade ?|g)([123]|i{1,3})|(triple|er|pr|her2)( positive| negative)?)\b"
)
_BIRADS = re.compile(r"(?:bi ?rads ?|category )?([0-6])(?: ?([abc]))?")
_BIRADS_INCOMPLETE_RANK = 3.5


def parse_number(text: str) -> float:
    """Parse a finite number. A comma is a decimal separator, as no value here has thousands."""
    digits = unicodedata.normalize("NFKC", text).replace(",", ".").replace("−", "-")
    if not math.isfinite(value := float(digits)):
        raise ValueError(text)
    return value


def parse_millimeters(text: str) -> float:
    """Parse a length in millimeters, such as 0.07 or "0.07 mm"."""
    return parse_number(re.sub(r"(?i)\s*mm$", "", text))


def parse_age(text: str) -> float:
    """Parse an age in years, such as 52, "52 y" or DICOM's "052Y"."""
    if not 0 < (age := parse_number(re.sub(r"(?i)\s*(y|yrs?|years?)$", "", text))) < 130:
        raise ValueError(text)
    return age


def parse_side(text: str) -> Side | None:
    """Parse a side. Both sides give None."""
    return _SIDES[_normalize(text).removesuffix(" breast")]


def parse_interval(text: str) -> bool:
    """Parse whether a cancer presented between two screening rounds."""
    return _DETECTION_MODES[_normalize(text)]


def parse_density(text: str) -> str:
    """Return a BI-RADS density as A to D, and any other text in upper case."""
    match = re.fullmatch(r"(?:bi ?rads |acr ?|type )?([a-d1-4])", _normalize(text))
    return match[1].upper().translate(str.maketrans("1234", "ABCD")) if match else text.upper()


@lru_cache(maxsize=4096)
def parse_outcome(text: str) -> Outcome:
    """Return the most severe diagnosis in `text`.

    Any unknown word rejects the text, so "? IDC" and "history of cancer" are never a diagnosis.
    """
    remainder, outcomes = _normalize(text), []
    for outcome, pattern in _OUTCOME_PATTERNS:
        remainder, count = pattern.subn("", remainder)
        if count:
            outcomes.append(outcome)
    if not outcomes or _QUALIFIERS.sub("", remainder).strip():
        raise ValueError(text)
    return outcomes[-1]


def parse_cancer_flag(text: str, negative_outcome: Outcome) -> Outcome:
    """Parse yes as malignant and no as `negative_outcome`, or else parse a diagnosis."""
    if (flag := _FLAGS.get(_normalize(text))) is None:
        return parse_outcome(text)
    return Outcome.MALIGNANT if flag else negative_outcome


def parse_reader_score(text: str) -> float:
    """Parse a number, or a recall decision as 1 or 0."""
    decision = _DECISIONS.get(_normalize(text))
    return parse_number(text) if decision is None else float(decision)


def parse_birads(text: str) -> float:
    """Return the rank of a BI-RADS category. 0 ranks between 3 and 4, and 4A to 4C below 5."""
    match = _BIRADS.fullmatch(_normalize(text))
    if not match or (match[2] and match[1] != "4"):
        raise ValueError(text)
    return (int(match[1]) or _BIRADS_INCOMPLETE_RANK) + " abc".index(match[2] or " ") / 4


def is_birads_term(text: str) -> bool:
    """Return whether `text` can only be a BI-RADS category, as 4A can."""
    return bool(re.search("(?i)rads|^4 ?[abc]$", text))


def _normalize(text: str) -> str:
    """Return lower-case words without punctuation. A question mark stays, since it is a hedge."""
    text = unicodedata.normalize("NFKC", text)
    if re.fullmatch(r"[-−+]?\d+([.,]\d+)?", text):
        return f"{parse_number(text):g}"
    return " ".join(re.findall(r"[^\W_]+|\?", text.lower()))
