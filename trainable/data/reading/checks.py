"""Checks that labels fit their images, and that the splits are disjoint."""

from collections import defaultdict

import numpy as np

from trainable.data.dataset import Sample
from trainable.data.images import ImageMetadata
from trainable.data.reading.diagnostics import DiagnosticCollector
from trainable.data.reading.labels import CoordinateUnit, Labels

# The kinds of diagnostic for labels that were read but do not fit their image.
LABEL_FIT_KINDS = _RESIZED, _NORMALISED, _SWAPPED, _OUTSIDE = (
    "resized images",
    "images with normalised coordinates",
    "images with swapped coordinates",
    "images with points outside",
)
_BORDER_MARGIN = 0.02  # of the longer side: an object that the border cuts may be labelled this far outside
_SWAPPED_FRACTION = 0.05  # of an image's points beyond the margin, above which swapped axes are suspected
_MISMATCH_FRACTION = 0.2  # likewise, above which the labels do not belong to the image


def is_labelled_upright(labels: Labels | None, metadata: ImageMetadata, is_benchmark: bool) -> bool:
    """Return whether the labels follow the image's EXIF rotation."""
    if metadata.orientation == 1 or labels is None:
        return True
    upright_size, stored_size = metadata.get_size(upright=True), metadata.get_size(upright=False)
    if labels.ignores_exif:
        return False
    if labels.size and upright_size != stored_size:
        return labels.size != stored_size
    # Current labelling tools rotate a photo. The common loaders of the benchmarks do not, so there the points decide.
    if not is_benchmark or labels.unit != CoordinateUnit.PIXEL:
        return True
    return _compute_outside_fraction(labels.points, upright_size) < _compute_outside_fraction(
        labels.points, stored_size
    )


def check_label_fit(
    sample: Sample, labels: Labels, metadata: ImageMetadata, diagnostics: DiagnosticCollector, *, is_as_released: bool
) -> None:
    """Report labels that do not fit their image. In a benchmark as it was released, each report is a warning."""
    points, (width, height) = labels.points, sample.size
    image = f"{sample.name} ({width}×{height})"
    is_outside = (points < 0) | (points > sample.size)
    outside_indices = np.flatnonzero(is_outside.any(axis=1)) if is_outside.any() else np.empty(0, int)
    outside_fraction = _compute_outside_fraction(points, sample.size) if len(outside_indices) else 0.0
    outside = f"{len(outside_indices)} of {len(points)} points lie outside {image}"
    line = int(labels.lines[outside_indices[0]]) if len(outside_indices) and len(labels.lines) else labels.line
    is_error = not is_as_released
    if labels.size and labels.size != sample.size:
        kind = _RESIZED
        message = f"the labels were drawn on {labels.size[0]}×{labels.size[1]} pixels, which is not the size of {image}"
    elif len(points) and np.abs(points).max() < 1.05 and (points % 1).any():
        kind = _NORMALISED
        message = f"the coordinates for {image} look normalised, from 0 to 1; multiply them by its width and height"
    elif outside_fraction > _SWAPPED_FRACTION and not _compute_outside_fraction(points[:, ::-1], sample.size):
        kind, message = _SWAPPED, f"x and y look swapped: {outside}, and fit as y, x"
        if metadata.orientation >= 5:
            message += "; or the labelling tool ignored the photo's EXIF rotation, in which case remove that tag"
    elif len(outside_indices):
        kind, is_error = _OUTSIDE, is_error and outside_fraction > _MISMATCH_FRACTION
        x, y = points[outside_indices[0]]
        advice = "was the image resized after labelling?" if is_error else "they still count"
        message = f"{outside}, the first at ({x:g}, {y:g}); {advice}"
    else:
        return
    diagnostics.add(kind, labels.file, message, line, is_error=is_error)


def check_percentages(samples: list[Sample], diagnostics: DiagnosticCollector) -> None:
    """Warn if the coordinates of all large images lie between 0 and 100."""
    arrays = [sample.points for sample in samples if sample.points is not None and min(sample.size) >= 300]
    if sum(map(len, arrays)) >= 20 and 50 < max(points.max(initial=0) for points in arrays) <= 100:
        message = "no coordinate is above 100, so they look like percentages; they are read as pixels"
        diagnostics.warn("percentages", None, message)


def check_copies(splits: dict[str, list[Sample]], diagnostics: DiagnosticCollector, *, is_official: bool) -> None:
    """Report copies of an image. Across splits they are errors, unless the split is a benchmark's official one."""
    groups: dict[str, list[tuple[str, Sample]]] = defaultdict(list)
    for split, samples in splits.items():
        for sample in samples:
            groups[sample.content_id].append((split, sample))
    for (first_split, first), *copies in groups.values():
        for split, sample in copies:
            relation = "the same image as" if sample.digest == first.digest else "a re-encoded or resized copy of"
            if split == first_split:
                diagnostics.warn("repeated images", sample.image, f"is {relation} {first.name}")
            else:
                message = f"is {relation} {first.name}, so it is in two splits, {first_split} and {split}"
                diagnostics.add("images in two splits", sample.image, message, is_error=not is_official)


def _compute_outside_fraction(points: np.ndarray, size: tuple[int, int]) -> float:
    margin = max(1, _BORDER_MARGIN * max(size))
    return float(((points < -margin) | (points > np.add(size, margin))).any(axis=1).mean()) if len(points) else 0.0
