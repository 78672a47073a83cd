"""ImageJ and Fiji: Cell Counter marker files, ROI files and Results tables."""

import re
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from trainable.data.reading.delimited.dialect import infer_schema, read_top_rows
from trainable.data.reading.delimited.reader import read_table
from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.documents import load_xml, read_top_lines
from trainable.data.reading.formats import register_reader
from trainable.data.reading.labels import (
    CoordinateUnit,
    Labels,
    PointAnnotation,
    describe_ignored_shapes,
)

_MEASUREMENT_HEADINGS = {"Area", "Mean", "Slice", "Counter", "XM", "BX", "IntDen"}
_MAX_ROI_ARCHIVE_BYTES = 200_000_000


@register_reader("cell_counter", suffixes=[".xml"], detect=lambda path: load_xml(path).tag == "CellCounter_Marker_File")
def read_cell_counter(path: Path) -> list[Labels]:
    """Return the markers, which are in pixels. A marker's class is the name of its type."""
    root = load_xml(path)
    annotations = [
        PointAnnotation(
            float(marker.findtext("MarkerX") or "nan"),
            float(marker.findtext("MarkerY") or "nan"),
            marker_type.findtext("Name") or f"Type {marker_type.findtext('Type')}",
        )
        for marker_type in root.iter("Marker_Type")
        for marker in marker_type.findall("Marker")
    ]
    return [Labels.from_annotations(path, annotations, image=root.findtext(".//Image_Filename", "").strip())]


@register_reader("imagej_roi", suffixes=[".roi", ".zip"])
def read_imagej_roi(path: Path) -> list[Labels]:
    """Return the point selections in a ROI file or a ROI Manager archive. A point's class is its counter."""
    import roifile

    try:
        if path.suffix.lower() == ".roi":
            contents = [path.read_bytes()]
        else:
            with zipfile.ZipFile(path) as archive:
                members = [
                    member for member in archive.infolist() if re.search(r"(^|/)[^./][^/]*\.roi$", member.filename)
                ]
                if not members or sum(member.file_size for member in members) > _MAX_ROI_ARCHIVE_BYTES:
                    raise LabelFormatError("is not an archive of ImageJ ROIs; unpack it if it contains labels")
                contents = [archive.read(member) for member in members]
        rois = [roifile.ImagejRoi.frombytes(content) for content in contents]
    except (zipfile.BadZipFile, struct.error, zlib.error) as error:
        raise LabelFormatError(f"is not a readable ImageJ ROI file ({error})") from None
    selections = [roi for roi in rois if roi.roitype == roifile.ROI_TYPE.POINT]
    annotations = [
        PointAnnotation(x, y, "0" if roi.counters is None else str(roi.counters[index]))
        for roi in selections
        for index, (x, y) in enumerate(np.asarray(roi.coordinates()).tolist())
    ]
    return [Labels.from_annotations(path, annotations, warning=describe_ignored_shapes(len(rois) - len(selections)))]


def _is_results_table(path: Path) -> bool:
    """ImageJ capitalizes X and Y, and writes measurement columns or an unnamed column that counts rows from 1."""
    if not any("X" in line or "area" in line.lower() for line in read_top_lines(path)[:10]):
        return False
    schema = infer_schema(path)
    header = schema.header or []
    if {"area", "mean", "x", "y"} <= set(map(str.lower, header)):
        return True
    if not {"X", "Y"} <= set(header) and not {"XM", "YM"} <= set(header):
        return False
    first_cells = [row.cells[0] for row in read_top_rows(path)[1] if row.line >= schema.first_line][:1]
    return bool(_MEASUREMENT_HEADINGS.intersection(header)) or (header[0] == "" and first_cells != ["0"])


@register_reader("imagej", suffixes=[".csv", ".tsv", ".txt"], detect=_is_results_table)
def read_results_table(path: Path) -> list[Labels]:
    """Return the measured points, which are in the unit of the image's calibration."""
    return read_table(path, infer_schema(path), "center", unit=CoordinateUnit.IMAGEJ)
