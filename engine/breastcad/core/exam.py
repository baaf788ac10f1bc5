"""The input of every algorithm."""

from dataclasses import dataclass

from breastcad.core.images import Mammogram, Volume
from breastcad.core.marks import Mark


@dataclass(frozen=True, eq=False, kw_only=True)
class Exam:
    """The canonical images of one patient's study, in acquisition order, and the marks on them."""

    mammograms: tuple[Mammogram, ...] = ()
    volumes: tuple[Volume, ...] = ()
    marks: tuple[Mark, ...] = ()
