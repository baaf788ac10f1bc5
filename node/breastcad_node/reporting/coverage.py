"""Which images of each breast were searched, and which unsearched objects leave a gap."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from breastcad.core.categories import Side
from breastcad_node.reporting.outcome import ImageRole, SkippedInstance
from breastcad_node.reporting.report import (
    BreastReport,
    CoverageGap,
    SearchedMammogram,
    SearchedSeries,
    name_images,
)


def find_coverage_gaps(
    unsearched: Iterable[SkippedInstance],
    mammograms: Sequence[SearchedMammogram],
    series: Sequence[SearchedSeries],
) -> list[CoverageGap]:
    """Group by side and reason the `unsearched` objects whose tissue no searched image shows."""
    groups = defaultdict(list)
    for instance in unsearched:
        if not _is_covered(instance, mammograms, series):
            groups[instance.side, instance.reason].append(instance)
    return [
        CoverageGap(
            side=Side(side) if side else None,
            images=tuple(sorted({f"{side or ''}{item.view}" for item in group if item.view})),
            reason=reason,
            sop_instance_uids=tuple(item.sop_instance_uid for item in group),
        )
        for (side, reason), group in groups.items()
    ]


def summarize_breasts(
    mammograms: tuple[SearchedMammogram, ...],
    series: tuple[SearchedSeries, ...],
    gaps: Sequence[CoverageGap],
    scores: Mapping[Side, float | None],
) -> dict[Side, BreastReport]:
    """Return a report for each side, including a side that was not imaged."""
    names = name_images(mammograms, series)
    sides = {image.sop_instance_uid: image.side for image in mammograms} | {
        item.series_instance_uid: item.side for item in series
    }
    breasts = {}
    for side in Side:
        searched = tuple(name for uid, name in names.items() if sides[uid] is side)
        not_searched = tuple(gap for gap in gaps if gap.side is side)
        breasts[side] = BreastReport(
            score=scores.get(side),
            imaged=bool(searched or not_searched),
            searched=searched,
            not_searched=not_searched,
        )
    return breasts


def _is_covered(
    instance: SkippedInstance,
    mammograms: Sequence[SearchedMammogram],
    series: Sequence[SearchedSeries],
) -> bool:
    """An instance of unknown side is covered only if it would be covered on both sides."""
    if instance.role in (ImageRole.OTHER, ImageRole.PRIMARY):
        return instance.role is ImageRole.OTHER
    if instance.role is ImageRole.ALTERNATIVE:
        searched_sides = {image.side for image in mammograms if instance.view in (None, image.view)}
    elif series and not instance.side and not instance.view:
        return True  # A CT localizer or reformat, which often omits the side of its series.
    else:
        searched_sides = {image.side for image in mammograms}
        searched_sides.update(item.side for item in series if item.side)
    return searched_sides.issuperset([instance.side] if instance.side else Side)
