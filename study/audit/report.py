"""The results of an audit."""

from dataclasses import dataclass
from statistics import fmean, median

from analysis.audit import ImageAudit
from trainable.data.dataset import Sample

MIN_LOCATED_FRACTION = 0.2  # of the median image's labels; below it, the model has not learned to locate objects


@dataclass(frozen=True)
class AuditedImage:
    """One image and its findings."""

    sample: Sample
    audit: ImageAudit


@dataclass(frozen=True)
class AuditReport:
    """All images, most suspect first, and the dataset's label jitter."""

    images: list[AuditedImage]
    jitter_pixels: float | None  # the estimated standard deviation along each axis, in the original images' pixels
    cell_pixels: float  # the mean side of a count map's cell, in the same unit

    @property
    def recommended_method(self) -> str:
        """The method for labels of this precision. Jitter within a cell hardly changes a count map."""
        return "noise_aware" if self.jitter_pixels and self.jitter_pixels > self.cell_pixels else "dm_count"

    def describe_dataset(self) -> list[str]:
        """Return sentences about the model's accuracy, the jitter and the recommended method."""
        audits = [image.audit for image in self.images]
        label_counts = [len(image.sample.get_points()) for image in self.images]
        mae = fmean(abs(audit.predicted_count - count) for audit, count in zip(audits, label_counts, strict=True))
        lines = [f"Out-of-fold MAE {mae:.1f}, at {fmean(label_counts):.1f} labels per image."]
        fractions = [audit.located_count / count for audit, count in zip(audits, label_counts, strict=True) if count]
        if median(fractions or [0]) < MIN_LOCATED_FRACTION:
            lines.append(
                "The model hardly locates these objects, so the ranking and the jitter are unreliable. "
                "Raise --epochs, use a pretrained model.backbone, or check that the labels are not all displaced."
            )
        if self.jitter_pixels is not None:
            comparison = "more" if self.recommended_method == "noise_aware" else "less"
            lines.append(
                f"Estimated jitter: {self.jitter_pixels:.1f} pixels, including the model's own error. That is "
                f"{comparison} than a cell of {self.cell_pixels:.0f} pixels, "
                f"so {self.recommended_method} suits these labels."
            )
        return lines
