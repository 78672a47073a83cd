import json
import os
import shutil

import numpy as np
import pytest

from tests.shared import shared
from tests.trainable.data.reading.dataset_factories import (
    POINTS,
    SIZE,
    list_errors,
    list_warnings,
    read_names_by_split,
    read_points_by_name,
    write_image,
    write_mat,
    write_text,
)
from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.formats import MAX_LABEL_BYTES, read_labels
from trainable.data.reading.labels import MAX_POINT_COUNT

NAME = "café 1.jpg"
CLASSES = ["adult", "child", "adult"]
ANNOTATIONS = [(x, y, label) for (x, y), label in zip(POINTS, CLASSES, strict=True)]
WIDTH, HEIGHT = SIZE


def build_coco(objects):
    return {
        "images": [{"id": 7, "file_name": NAME, "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": name, "name": name} for name in set(CLASSES)],
        "annotations": [{"image_id": 7} | item for item in objects],
    }


def build_annotation(annotations, **details):
    values = [{"x": 100 * x / WIDTH, "y": 100 * y / HEIGHT, "keypointlabels": [label]} for x, y, label in annotations]
    frame = {"type": "keypointlabels", "original_width": WIDTH, "original_height": HEIGHT}
    return {"result": [frame | {"value": value} for value in values]} | details


def build_label_studio(*annotations, url="/data/upload/3/0a1b2c3d-caf%C3%A9%201.jpg"):
    return [{"data": {"image": url}, "annotations": annotations}]


WITH_CLASSES = {
    "café 1.csv": "x,y,class\n" + "".join(f"{x},{y},{label}\n" for x, y, label in ANNOTATIONS),
    "labels.csv": "image,x,y,label\n" + "".join(f"C:\\photos\\{NAME},{x},{y},{label}\n" for x, y, label in ANNOTATIONS),
    "records.json": [{"image": NAME, "X": x, "Y": y, "class": label} for x, y, label in ANNOTATIONS],
    "café 1.json": {
        "imagePath": "renamed.jpg",
        "shapes": [{"shape_type": "point", "label": label, "points": [[x, y]]} for x, y, label in ANNOTATIONS],
    },
    "cvat.xml": f'<annotations><image name="{NAME}" width="{WIDTH}" height="{HEIGHT}">'
    + "".join(f'<points label="{label}" points="{x},{y}"/>' for x, y, label in ANNOTATIONS)
    + "</image></annotations>",
    "studio.json": build_label_studio(build_annotation(ANNOTATIONS)),
    "studio-local.json": build_label_studio(
        build_annotation(ANNOTATIONS), url="/data/local-files/?d=crowds/caf%C3%A9%201.jpg"
    ),
    "keypoints.json": build_coco(
        {"category_id": c, "keypoints": [x, y, 2], "bbox": [0, 0, 9, 9]} for x, y, c in ANNOTATIONS
    ),
    "boxes.json": build_coco({"category_id": c, "bbox": [x - 2, y - 3, 4, 6]} for x, y, c in ANNOTATIONS),
}
WITHOUT_CLASSES = {
    "café 1.txt": "".join(f"{x} {y}\n" for x, y in POINTS),
    "café 1.jpg.json": POINTS,
    "CAFE\u0301 1.JSON": {"points": POINTS},
    "café 1.npy": np.column_stack([POINTS, [9, 9, 9]]).astype(np.float32),
    "café 1.mat": {"heads": POINTS, "count": 3},
}


def write_dataset(directory, name, content):
    write_image(directory / NAME)
    if name.endswith(".npy"):
        np.save(directory / name, content)
    elif name.endswith(".mat"):
        write_mat(directory / name, **content)
    else:
        write_text(directory / name, "\ufeff" + (content if isinstance(content, str) else json.dumps(content)))


@pytest.mark.parametrize("name", WITH_CLASSES | WITHOUT_CLASSES)
def test_every_format_gives_the_same_points(tmp_path, name):
    write_dataset(tmp_path, name, (WITH_CLASSES | WITHOUT_CLASSES)[name])
    np.testing.assert_allclose(read_points_by_name(tmp_path)[NAME], POINTS, rtol=1e-12)


@pytest.mark.parametrize("name", WITH_CLASSES)
def test_class_can_be_chosen(tmp_path, name):
    write_dataset(tmp_path, name, WITH_CLASSES[name])
    np.testing.assert_allclose(read_points_by_name(tmp_path, ["Child"])[NAME], POINTS[1:2])
    assert list_errors(tmp_path, ["dog"]) == ["no point has the class 'dog'; the classes are adult (2), child (1)"]
    assert list_warnings(tmp_path) == ["all 2 classes are counted together: adult (2), child (1)"]


@pytest.mark.parametrize(
    ("name", "counts", "first"),
    [
        ("cvat/skeletons.xml", [1, 4], (3, 3)),
        ("cvat/project_export.xml", [0, 3] * 3, (1, 2)),
        ("label-studio/keypoints_and_relations.json", [3], (139.20, 68.37)),
        ("label-studio/mixed_shapes.json", [2], (112.98, 101.67)),
        ("coco/person_keypoints.json", [1, 3, 5, 5], (390.14, 218.07)),
        ("coco/boxes_only.json", [10, 5, 7], (770, 1562.5)),
        ("labelme/Mandrill.json", [3], (101.49, 191.16)),
        ("labelme/coincident_points.json", [4], (276.17, 294.22)),
        ("labelme/backslash.json", [1], (0, 1)),
        ("imagej-csv/29-041-Izd2-w35-He-les1.csv", [78], (598, 724)),
        ("imagej-csv/29-040-U-35W-Izd1-1-HE.csv", [80], (3501, 1956)),
    ],
)
def test_real_files_give_their_known_points(tmp_path, name, counts, first):
    file = shared(f"formats/{name}")
    shutil.copy(file, tmp_path)
    images = []
    for labels in read_labels(file):
        image = labels.image.replace("\\", "/").rpartition("/")[2] or f"{file.stem}.jpg"
        images.append(f"{labels.subset}/{image}".lstrip("/"))
        write_image(tmp_path / images[-1], labels.size or tuple(labels.points.max(axis=0).astype(int) + 1))
    actual = read_points_by_name(tmp_path)
    assert [len(actual[image]) for image in images] == counts
    assert next(actual[image][0] for image in images if actual[image]) == pytest.approx(first, abs=0.006)


def test_cvat_project_keeps_its_subsets_apart(tmp_path):
    images = [(subset, count) for count, subset in enumerate(("Train", "Validation", "Test"), 1)]
    for subset, _ in images:
        write_image(tmp_path / f"images/{subset}/a.jpg")
    entries = (f'<image name="a.jpg" subset="{s}"><points points="{"5,6;" * n}"/></image>' for s, n in images)
    write_text(tmp_path / "annotations.xml", f"<annotations>{''.join(entries)}</annotations>")
    assert read_names_by_split(tmp_path)["val"] == ["images/Validation/a.jpg"]
    assert [len(points) for points in read_points_by_name(tmp_path).values()] == [1, 2, 3]


def test_label_studio_counts_one_annotation_of_a_task(tmp_path):
    old, new = (
        build_annotation(ANNOTATIONS[:1], updated_at="2024-01"),
        build_annotation(ANNOTATIONS[:2], updated_at="2024-02"),
    )
    skipped = build_annotation([], updated_at="2024-03", was_cancelled=True)
    write_dataset(tmp_path, "export.json", build_label_studio(new, old, skipped))
    assert len(read_points_by_name(tmp_path)[NAME]) == 2
    assert any("of 2 annotations" in warning for warning in list_warnings(tmp_path))
    write_dataset(tmp_path, "export.json", build_label_studio(skipped))
    assert list_errors(tmp_path)[0].startswith(f"{NAME}: has no labels")


def test_coco_crowd_region_is_not_counted(tmp_path):
    write_dataset(tmp_path, "coco.json", build_coco([{"bbox": [0, 0, 8, 8]}, {"bbox": [0, 0, 90, 70], "iscrowd": 1}]))
    assert read_points_by_name(tmp_path) == {NAME: [[4, 4]]}
    assert list_warnings(tmp_path) == [f"coco.json: {NAME}: 1 iscrowd regions are not counted"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("café 1.npy", np.zeros((2, 9)), "contains a 2×9 array"),
        ("café 1.npy", np.array([[1, np.nan]]), "point 1 has a coordinate that is missing, NaN"),
        ("café 1.npy", np.zeros((MAX_POINT_COUNT + 1, 2), dtype=np.uint8), "the limit is 500,000"),
        ("café 1.mat", {"heads": POINTS, "feet": POINTS}, "has the variables heads, feet"),
        ("café 1.json", '{\n"points": [[1, 2],]}', "line 2: is not valid JSON"),
        ("café 1.json", [[1, 2, 3, 4]], "point 1 is [1, 2, 3, 4]"),
        ("café 1.json", {"count": 3}, "is not a list of points"),
        ("cvat.xml", "<annotations>\n<image>", "line 2: is not valid XML"),
        ("cvat.xml", "<annotations><track/></annotations>", "CVAT for images"),
        ("coco.json", build_coco([{"id": 4, "image_id": 8}]), "annotation 4 has image_id 8"),
        ("coco.json", {"images": [{"id": 1}], "annotations": []}, "lacks the key 'file_name'"),
        ("labels.xlsx", "", "save it as 'CSV UTF-8'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_malformed_file_gives_exactly_one_error(tmp_path, name, content, cause):
    write_dataset(tmp_path, name, content)
    (error,) = list_errors(tmp_path)
    assert error.startswith(name)
    assert cause in error


def test_pickle_is_not_executed(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_dataset(tmp_path, "café 1.npy", np.array([DirectoryCreator()]))
    assert "not a plain array" in list_errors(tmp_path)[0]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", [".npy", ".mat"])
@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.95])
def test_truncated_array_is_an_error(tmp_path, suffix, kept_fraction):
    name = f"café 1{suffix}"
    write_dataset(tmp_path, name, WITHOUT_CLASSES[name])
    os.truncate(tmp_path / name, int(kept_fraction * (tmp_path / name).stat().st_size))
    assert list_errors(tmp_path)[0].startswith(f"{name}: is not a")


def test_too_large_a_file_is_refused(tmp_path):
    os.truncate(write_text(tmp_path / "a.json", "[]"), MAX_LABEL_BYTES + 1)
    with pytest.raises(LabelFormatError, match="the limit is 500 MB"):
        read_labels(tmp_path / "a.json")
