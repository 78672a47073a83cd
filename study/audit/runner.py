"""Execution of an audit, from a run's config to its output files."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from analysis.audit import audit_labels
from study.audit.files import MAIN_FILE_NAMES, build_audit_files
from study.audit.report import AuditedImage, AuditReport
from trainable.config import STRIDE, RunConfig
from trainable.data.dataset import Dataset
from trainable.data.loading import resolve_data_directory
from trainable.data.reading import inspect_dataset, raise_for_errors
from trainable.data.reading.checks import LABEL_FIT_KINDS
from trainable.data.transforms import ImageTransform
from trainable.data_config import DataConfig
from trainable.hardware import get_default_device
from trainable.storage.directory import StorageDirectory
from trainable.storage.output_guard import OutputGuard
from trainable.training.out_of_fold import ProgressCallback, estimate_required_epochs, predict_out_of_fold


def run_audit(
    config: RunConfig,
    output_location: str | Path,
    fold_count: int,
    checkpoint_seconds: float,
    on_progress: ProgressCallback,
    *,
    epoch_count: int | None = None,
    overwrite: bool = False,
) -> AuditReport:
    """Audit the labels of ``config.data`` with ``config``'s model, and write the results to ``output_location``."""
    directory = StorageDirectory(output_location)
    guard = OutputGuard(directory, "audit", overwrite=overwrite)
    guard.check_writable(MAIN_FILE_NAMES)
    dataset, device = _read_dataset(config.data), torch.device(get_default_device())
    epoch_count = epoch_count or estimate_required_epochs(config, dataset, fold_count)
    config = replace(config, train=replace(config.train, epochs=epoch_count))
    predictions = predict_out_of_fold(config, dataset, fold_count, device, directory, checkpoint_seconds, on_progress)

    samples, transform = predictions.samples, ImageTransform(config.data.max_side)
    sizes = np.array([sample.size for sample in samples])
    cell_sizes = STRIDE * sizes / [transform.get_output_size(sample.size) for sample in samples]
    audits = audit_labels([sample.get_points() for sample in samples], predictions.count_maps, sizes, cell_sizes)
    images = sorted(map(AuditedImage, samples, audits), key=lambda image: -image.audit.score)
    jitters = [fold["estimated_jitter_pixels"] for fold in predictions.statistics if "estimated_jitter_pixels" in fold]
    report = AuditReport(images, fmean(jitters) if jitters else None, float(cell_sizes.mean()))
    guard.write_files(build_audit_files(report))
    guard.remove_stale_files()
    return report


def _read_dataset(config: DataConfig) -> Dataset:
    """Labels that do not fit their image stop a study, but they are what an audit is for."""
    directory = resolve_data_directory(config)
    inspection = inspect_dataset(directory, config.classes, format=config.format, pixel_size=config.pixel_size)
    raise_for_errors([error for error in inspection.errors if error.kind not in LABEL_FIT_KINDS], directory)
    return inspection.dataset
