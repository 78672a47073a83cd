"""The output files of an audit: two tables, and a page of overlays."""

import base64
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from study.audit.report import AuditedImage, AuditReport
from study.inference.overlays import encode_jpeg
from study.output.csv_writer import format_csv
from trainable.data.images import open_image

MAIN_FILE_NAMES = ("images.csv", "points.csv", "index.html")
MIN_SHOWN_IMAGES, MAX_SHOWN_IMAGES = 12, 60
MAX_PREVIEW_SIDE = 1400  # pixels


def build_audit_files(report: AuditReport) -> dict[str, bytes]:
    """Return the content of each output file, by name."""
    image_rows = (
        (
            image.sample.name,
            round(audit.score, 2),
            audit.reason,
            len(image.sample.get_points()),
            round(audit.predicted_count, 1),
            audit.detail,
        )
        for image in report.images
        for audit in [image.audit]
    )
    point_rows = (
        (
            image.sample.name,
            round(point.x, 2),
            round(point.y, 2),
            point.finding,
            round(point.score, 2),
            "model-labelled",
        )
        for image in report.images
        for point in image.audit.points
    )
    files = {
        "images.csv": format_csv(["image", "score", "reason", "label_count", "predicted_count", "detail"], image_rows),
        "points.csv": format_csv(["image", "x", "y", "finding", "score", "source"], point_rows),
    }
    suspect_count = sum(image.audit.is_suspect for image in report.images)
    shown_images = report.images[: int(np.clip(suspect_count, MIN_SHOWN_IMAGES, MAX_SHOWN_IMAGES))]
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        report=report,
        suspect_count=suspect_count,
        images=[(image, _encode_preview(image), _compute_marker_radius(image)) for image in shown_images],
    )
    return files | {"index.html": page.encode()}


def _encode_preview(image: AuditedImage) -> str:
    """Return the reduced image as a base64 JPEG, so that the page is one file."""
    size = (MAX_PREVIEW_SIDE, MAX_PREVIEW_SIDE)
    preview = open_image(image.sample.image, upright=image.sample.upright, min_size=size)
    preview.thumbnail(size)
    return base64.b64encode(encode_jpeg(preview, quality=80)).decode()


def _compute_marker_radius(image: AuditedImage) -> float:
    return round(max(image.sample.size) / (160 if len(image.sample.get_points()) < 400 else 320), 2)
