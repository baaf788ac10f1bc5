"""Reading the headers of a large archive in workers, with a cache for resumed runs."""

import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from breastcad.core.batch_results import BatchFailure, ResultCache
from breastcad_node.dicom.readers.discovery import FileSummarizer, FileSummary, summarize_files
from breastcad_node.research.batch import BatchOptions, describe_files, run_resumable_batch

MIN_BATCH_FILE_COUNT = 1000  # Fewer headers are read sooner than workers start.
_MEAN_CHUNK_FILE_COUNT = 128


def create_summarizer(options: BatchOptions, work_directory: Path) -> FileSummarizer:
    """Return a reader of headers that runs as `options` specify and caches in `work_directory`."""
    return partial(_summarize_in_chunks, options=options, directory=work_directory / "headers")


def _summarize_in_chunks(
    paths: Sequence[Path], *, options: BatchOptions, directory: Path
) -> Iterator[FileSummary]:
    if len(paths) < MIN_BATCH_FILE_COUNT:
        yield from summarize_files(paths)
        return
    # Boundaries depend on the paths alone, so a new file changes only its own chunk's key.
    chunks: list[list[Path]] = []
    for path in paths:
        if not chunks or zlib.crc32(bytes(path)) % _MEAN_CHUNK_FILE_COUNT == 0:
            chunks.append([])
        chunks[-1].append(path)
    results = run_resumable_batch(
        summarize_files,
        chunks,
        options,
        "Reading the headers",
        result_cache=ResultCache(directory),
        get_key=lambda chunk: repr((chunk, describe_files(chunk))),
    )
    for chunk, summaries in zip(chunks, results, strict=True):
        if isinstance(summaries, BatchFailure):
            summaries = [FileSummary(error=summaries.reason)] * len(chunk)
        for path, summary in zip(chunk, summaries, strict=True):
            # The error may have been transient, or particular to a worker.
            yield summarize_files([path])[0] if summary.error else summary
