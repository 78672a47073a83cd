"""Points in NumPy and MATLAB files."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.formats import register_reader
from trainable.data.reading.labels import (
    Labels,
    check_point_count,
)

_MAX_MAT_VALUE_COUNT = 20_000_000  # in one variable; a compressed file may expand to any size


@register_reader("npy", suffixes=[".npy"])
def read_npy(path: Path) -> list[Labels]:
    """Return the rows of an N×2 or N×3 array. Pickled arrays are refused."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise LabelFormatError(f"is not a plain array of numbers ({error}); save one with numpy.save") from None
    return [Labels(path, _convert_to_points(array))]


@register_reader("mat", suffixes=[".mat"])
def read_mat(path: Path) -> list[Labels]:
    """Return ShanghaiTech's ``image_info``, ``annPoints``, Mall's ``frame``, or else the only array of points."""
    variables = _load_mat(path)
    if "image_info" in variables:
        return [Labels(path, _convert_to_points(_get_field(variables["image_info"], "location")))]
    if "annPoints" in variables:
        return [Labels(path, _convert_to_points(variables["annPoints"]))]
    if "frame" in variables and variables["frame"].dtype == object:
        return [
            Labels(path, _convert_to_points(_get_field(frame, "loc")), image=f"seq_{number:06}")
            for number, frame in enumerate(variables["frame"].ravel(), 1)
        ]
    arrays = [array for array in variables.values() if len(variables) == 1 or _is_point_array(array)]
    if len(arrays) != 1:
        names = ", ".join(variables) or "(none)"
        raise LabelFormatError(f"has the variables {names}; name the N×2 array of points annPoints")
    return [Labels(path, _convert_to_points(arrays[0]))]


def _load_mat(path: Path) -> dict[str, np.ndarray]:
    import scipy.io

    try:
        if scipy.io.matlab.matfile_version(path)[0] == 2:
            import h5py

            with h5py.File(path, "r") as file:
                return {name: _convert_hdf5(node) for name, node in file.items() if not name.startswith("#")}
        for name, shape, _ in scipy.io.whosmat(path):
            _check_value_count(name, shape)
        return {name: array for name, array in scipy.io.loadmat(path).items() if not name.startswith("__")}
    except LabelFormatError:
        raise
    except Exception as error:  # SciPy and h5py raise a dozen types for a corrupt file
        raise LabelFormatError(f"is not a readable MATLAB file ({error})") from None


def _convert_hdf5(node: Any) -> np.ndarray:
    """Return a MATLAB 7.3 variable as SciPy returns an older one. HDF5 stores its arrays transposed."""
    if not hasattr(node, "dtype"):  # a struct
        record = np.empty((1, 1), dtype=[(name, object) for name in node])
        for name in node:
            record[name][0, 0] = _convert_hdf5(node[name])
        return record
    if node.attrs.get("MATLAB_empty"):  # the values are then the dimensions
        return np.empty((0, 2))
    if node.external or node.is_virtual:
        raise LabelFormatError(f"the variable {node.name} is stored in another file")
    _check_value_count(node.name, node.shape)
    array = node[()].T
    if array.dtype != object:
        return array
    cells = np.empty(array.shape, dtype=object)
    for index, reference in np.ndenumerate(array):
        cells[index] = _convert_hdf5(node.file[reference])
    return cells


def _check_value_count(name: str, shape: tuple[int, ...]) -> None:
    if (count := math.prod(shape)) > _MAX_MAT_VALUE_COUNT:
        raise LabelFormatError(f"the variable {name} has {count:,} values, and the limit is {_MAX_MAT_VALUE_COUNT:,}")


def _get_field(array: np.ndarray, name: str) -> np.ndarray:
    """Return a struct's field ``name``, or else its first field, from within any 1×1 cells."""
    while array.size == 1 and (array.dtype == object or array.dtype.names):
        names = array.dtype.names
        array = (array[name if name in names else names[0]] if names else array).flat[0]
    return array


def _is_point_array(array: np.ndarray) -> bool:
    return array.dtype.kind in "iuf" and array.ndim == 2 and array.shape[1] in (2, 3)


def _convert_to_points(array: np.ndarray) -> np.ndarray:
    if array.size == 0:
        return np.empty((0, 2))
    if array.shape == (2,):  # one point, as numpy.loadtxt and squeeze return it
        array = array[None]
    if not _is_point_array(array):
        shape = "×".join(map(str, array.shape))
        raise LabelFormatError(f"contains a {shape} array of {array.dtype}; expected N×2 or N×3 numbers, x and y first")
    check_point_count(len(array))
    return np.array(array[:, :2], dtype=np.float64)
