"""Corrections that do not reuse a SOP Instance UID, and the instances that they make obsolete.

Each rule applies only where the sender's intent is clear. Any other conflict reaches the analysis,
which fails, and an admin can then exclude an instance.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from breastcad_node.dicom.identity import is_same_patient
from breastcad_node.jobs.inputs import JobInputs
from breastcad_node.jobs.versions import InstanceVersion, has_patient_conflict
from breastcad_node.reporting.outcome import Status

REPLACED_REASON = "replaced by a later instance with the same pixels"
OMITTED_REASON = "of another patient, and absent when the study was sent again"
FORMER_PATIENT_REASON = "filed under a patient whom the images no longer name"


def select_digest_candidates(inputs: JobInputs) -> list[InstanceVersion]:
    """Return the images that may have a twin under another UID, and so need a pixel digest.

    A study that arrives once, with one image of each view, has none and is decoded only once.
    """
    images = _list_images(inputs)
    if len({(image.job_id, image.transfer) for image in images}) < 2:
        return []
    if not any(map(inputs.is_new, images)):
        return []
    counts = Counter(map(_get_slot, images))
    slices = [image for image in images if _get_series_uid(image)]
    mammograms = [image for image in images if not _get_series_uid(image)]
    may_have_twins = (
        len({image.job_id for image in mammograms}) > 1
        or any(counts[slot] > 1 for slot in map(_get_slot, mammograms) if slot[0])
        or has_patient_conflict(mammograms)
    )
    colliding_slices = [image for image in slices if counts[_get_slot(image)] > 1]
    return [*colliding_slices, *mammograms] if may_have_twins else colliding_slices


def find_obsolete_versions(inputs: JobInputs) -> dict[InstanceVersion, str]:
    """Return the inputs that a correction has made obsolete, each with its reason."""
    twins = _match_twins(inputs)
    obsolete = dict.fromkeys(twins, REPLACED_REASON)
    images = [image for image in _list_images(inputs) if image not in obsolete]
    sent_images = [image for image in images if _was_sent(inputs, image)]
    included = [version for version in inputs.resolved.included if version not in obsolete]
    if not sent_images or has_patient_conflict(sent_images) or not has_patient_conflict(included):
        return obsolete

    patient = max(sent_images, key=lambda image: image.id).patient
    strangers = [version for version in included if not is_same_patient(version.patient, patient)]
    strange_images = [version for version in strangers if version.is_image]
    own_images = [image for image in images if image not in strange_images]
    is_whole_resend = len(sent_images) == len(own_images) and any(
        _was_resent(inputs, image) or image in twins.values() for image in own_images
    )
    if strange_images:
        # With equal counts, the other patient's images may be next to be corrected, unless the
        # conflict had already failed the study.
        has_failed = any(job.status == Status.FAILED for job in inputs.earlier_jobs[-1:])
        min_count = len(strange_images) + (0 if has_failed else 1)
        if not (is_whole_resend and len(own_images) >= min_count):
            return obsolete

    former_patients = {v.patient for v in inputs.versions if v.is_image and v not in own_images}
    for stranger in strangers:
        if is_whole_resend and not _was_sent(inputs, stranger):
            obsolete[stranger] = OMITTED_REASON
        elif any(is_same_patient(stranger.patient, former) for former in former_patients):
            obsolete[stranger] = FORMER_PATIENT_REASON
    return obsolete


def _match_twins(inputs: JobInputs) -> dict[InstanceVersion, InstanceVersion]:
    """Map each image to the later one that has the same pixels and corrects its header."""
    images = _list_images(inputs)
    by_pixels = defaultdict(list)
    for image in sorted(images, key=lambda image: image.id):
        if image.pixel_digest:
            by_pixels[image.pixel_digest, _get_slot(image)[1]].append(image)
    slot_counts = Counter(map(_get_slot, images))
    twins = {}
    for *earlier_images, latest in by_pixels.values():
        for image in earlier_images if inputs.is_new(latest) else ():
            if image.sop_instance_uid == latest.sop_instance_uid:
                continue
            # Within one job, an image that alone fills its view may be one picture sent as
            # several views, and neither side may be guessed.
            is_correction = image.job_id < latest.job_id or (
                image.transfer != latest.transfer
                and (slot_counts[_get_slot(image)] > 1 or has_patient_conflict([image, latest]))
            )
            if is_correction:
                twins[image] = latest
    incomplete_series = _find_partly_matched_series(images, twins.keys(), set(twins.values()))
    return {old: new for old, new in twins.items() if _get_series_uid(old) not in incomplete_series}


def _find_partly_matched_series(
    images: Sequence[InstanceVersion],
    replaced: Collection[InstanceVersion],
    replacements: Collection[InstanceVersion],
) -> set[str]:
    """Slices of air are equal in any two scans, so a CT series is replaced whole or not at all."""
    return {
        series_uid
        for image in images
        if (series_uid := _get_series_uid(image))
        and image not in replaced
        and image not in replacements
    }


def _list_images(inputs: JobInputs) -> list[InstanceVersion]:
    return [version for version in inputs.resolved.included if version.is_image]


def _get_series_uid(image: InstanceVersion) -> str | None:
    return image.arrival.series_uid if image.arrival else None


def _get_slot(image: InstanceVersion) -> tuple[str | None, float | None]:
    """A mammogram's side and view, and a CT slice's position in mm."""
    return (image.arrival.view, image.arrival.position_mm) if image.arrival else (None, None)


def _was_resent(inputs: JobInputs, version: InstanceVersion) -> bool:
    return (version.resent_job_id or 0) > inputs.baseline_job_id


def _was_sent(inputs: JobInputs, version: InstanceVersion) -> bool:
    return inputs.is_new(version) or _was_resent(inputs, version)
