"""Reconciles a job's new instances with its study's earlier ones: copies, repairs, corrections."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain
from pathlib import Path

import sqlalchemy as sa

from breastcad_node.analysis.process import LoadedAnalyzer
from breastcad_node.jobs.corrections import find_obsolete_versions, select_digest_candidates
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.inputs import JobInputs, read_inputs
from breastcad_node.jobs.queue import Claim, lock_claim
from breastcad_node.jobs.schema import instances
from breastcad_node.jobs.versions import InstanceVersion, group_latest_versions, read_versions
from breastcad_node.storage.spool import Spool

# Only the analysis process loads the decoders.
lazy from breastcad_node.dicom.fingerprint import compute_fingerprint, compute_pixel_digest

_DIGEST_BATCH_SIZE = 64

type DigestTask = Callable[[LoadedAnalyzer], list[str | None]]


@dataclass(frozen=True)
class _ResentInstance:
    """An instance's latest versions `before` and `after` the job, and all its `new` ones."""

    before: Sequence[InstanceVersion]
    after: Sequence[InstanceVersion]
    new: Sequence[InstanceVersion]

    @property
    def is_copy(self) -> bool:
        return all(
            any(version.has_same_content(other) for other in others)
            for group, others in ((self.before, self.after), (self.after, self.before))
            for version in group
        )


@dataclass(frozen=True)
class Reconciler:
    """Decoders can crash or hang, so `run_task` runs them in the analysis process."""

    spool: Spool
    database: Database
    run_task: Callable[[DigestTask], list[str | None]]

    def reconcile_inputs(self, claim: Claim) -> JobInputs:
        """Discard the job's copies, exclude what its corrections make obsolete, return the rest."""
        inputs = read_inputs(self.database, claim)
        if resent := _list_resent_instances(inputs):
            undecided = ((*each.before, *each.after) for each in resent if not each.is_copy)
            self._record_digests("fingerprint", chain.from_iterable(undecided))
            self._discard_copies(claim, read_inputs(self.database, claim))
            inputs = read_inputs(self.database, claim)
        if candidates := select_digest_candidates(inputs):
            self._record_digests("pixel_digest", candidates)
            inputs = read_inputs(self.database, claim)
        if obsolete := find_obsolete_versions(inputs):
            with lock_claim(self.database, claim) as connection:
                for version, reason in obsolete.items():
                    values = {"excluded_job_id": claim.job_id, "exclusion_reason": reason}
                    _update_version(connection, version, values)
            inputs = read_inputs(self.database, claim)
        return inputs

    def record_study_digests(self, study_id: int) -> None:
        """Store the digests that tell a copy from a correction once the files are removed."""
        with self.database.read() as connection:
            groups = group_latest_versions(read_versions(connection, study_id))
        latest = list(chain.from_iterable(groups.values()))
        self._record_digests("fingerprint", latest)
        self._record_digests("pixel_digest", [version for version in latest if version.is_image])

    def is_readable(self, version: InstanceVersion) -> bool:
        """Return whether the version's file exists and is as it was acknowledged."""
        return not version.removed and self.spool.is_intact(version.path, version.checksum)

    def _record_digests(self, column: str, versions: Iterable[InstanceVersion]) -> None:
        missing = [v for v in set(versions) if getattr(v, column) is None and self.is_readable(v)]
        for batch in batched(missing, _DIGEST_BATCH_SIZE, strict=False):
            paths = [self.spool.root / version.path for version in batch]
            digests = self.run_task(partial(_compute_digests, column, paths))
            with self.database.write() as connection:
                for version, digest in zip(batch, digests, strict=True):
                    _update_version(connection, version, {column: digest})

    def _discard_copies(self, claim: Claim, inputs: JobInputs) -> None:
        """Delete each copy's row. Its file repairs the original's, if that is damaged or gone."""
        copies = [each for each in _list_resent_instances(inputs) if each.is_copy]
        donors = {
            original: donor
            for each in copies
            for original in each.before
            if not self.is_readable(original)
            for donor in each.new
            if donor.has_same_content(original)
        }
        discarded = [version for each in copies for version in each.new]
        with lock_claim(self.database, claim) as connection:
            for version in discarded:
                connection.execute(instances.delete().where(instances.c.id == version.id))
            for original in chain.from_iterable(each.before for each in copies):
                _update_version(connection, original, {"resent_job_id": claim.job_id})
            for original, donor in donors.items():
                _update_version(connection, original, donor.build_file_columns())
        unused_paths = {version.path for version in (*discarded, *donors)}
        self.spool.remove_files(unused_paths - {donor.path for donor in donors.values()})


def _list_resent_instances(inputs: JobInputs) -> list[_ResentInstance]:
    before = group_latest_versions(v for v in inputs.versions if not inputs.is_new(v))
    after = group_latest_versions(inputs.versions)
    new: dict[str, list[InstanceVersion]] = {}
    for version in filter(inputs.is_new, inputs.versions):
        new.setdefault(version.sop_instance_uid, []).append(version)
    return [_ResentInstance(before[uid], after[uid], new[uid]) for uid in new if uid in before]


def _update_version(
    connection: sa.Connection, version: InstanceVersion, values: dict[str, object]
) -> None:
    connection.execute(instances.update().where(instances.c.id == version.id).values(values))


def _compute_digests(
    column: str, paths: Sequence[Path], _analyzer: LoadedAnalyzer
) -> list[str | None]:
    compute_digest = {"fingerprint": compute_fingerprint, "pixel_digest": compute_pixel_digest}
    return [compute_digest[column](path) for path in paths]
