"""Selection of the classes whose points are counted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from trainable.data.reading.diagnostics import DiagnosticCollector
from trainable.data.reading.labels import Labels, normalize_name

_MAX_LISTED_CLASS_COUNT = 20


def count_classes(
    all_labels: list[Labels], selected: Sequence[str], diagnostics: DiagnosticCollector
) -> dict[str, int]:
    """Return the point count of each class, largest first. Reports a selection that the labels cannot satisfy."""
    counter = Counter(chain.from_iterable(labels.classes for labels in all_labels))
    counts = {name: count for name, count in counter.most_common() if name}
    listed = ", ".join(f"{name} ({count:,})" for name, count in list(counts.items())[:_MAX_LISTED_CLASS_COUNT])
    known_names = set(map(normalize_name, counts))
    for name in selected:
        if normalize_name(name) not in known_names and all_labels:
            available = f"the classes are {listed}" if counts else "these labels have no classes"
            diagnostics.add("unknown classes", None, f"no point has the class {name!r}; {available}")
    if selected and counts:
        for labels in all_labels:
            if unclassified_count := len(labels.points) - sum(map(bool, labels.classes)):
                message = f"{unclassified_count} points have no class, so data.classes cannot be applied"
                diagnostics.add("images with unclassified points", labels.file, message, labels.line)
    elif len(known_names) > 1:
        diagnostics.warn("classes", None, f"all {len(known_names)} classes are counted together: {listed}")
    return counts


def filter_classes(labels: Labels, selected: Sequence[str]) -> Labels:
    """Return ``labels`` with only the points of the ``selected`` classes, or unchanged if none is selected."""
    if not selected or not labels.classes:
        return labels
    selected_names = set(map(normalize_name, selected))
    is_selected = {name: normalize_name(name) in selected_names for name in set(labels.classes)}
    mask = np.array([is_selected[name] for name in labels.classes])
    lines = np.asarray(labels.lines)[mask] if len(labels.lines) else ()
    return replace(labels, points=labels.points[mask], classes=(), lines=lines)
