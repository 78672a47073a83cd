"""Speed of reading and of `predict`: python -m tests.bench.data {check-data,predict,scaling} ...

`check-data` and `predict` alternate between this checkout and the one in --baseline. Times are wall-clock seconds
and CPU seconds of the whole command, each the least of --repeats calls.
"""

import argparse
import io
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import roifile
import scipy.io
from PIL import Image, ImageDraw

from tests.study.cli.invocation import invoke_cli
from trainable import read_dataset

ROOT = Path(__file__).resolve().parents[2]


def time_commands(commands, repeat_count):
    """Print the times of each (checkout, Python arguments) pair, by name, and their ratios to the first."""
    times = {name: [] for name in commands}
    for _ in range(repeat_count):
        for name, (checkout, arguments) in commands.items():
            start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            environment = os.environ | {"PYTHONPATH": str(checkout)}
            command = [sys.executable, *map(str, arguments)]
            subprocess.run(command, cwd=checkout, env=environment, check=True, stdout=subprocess.DEVNULL)
            times[name].append(
                (time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used)
            )
    reference = np.min(next(iter(times.values())), axis=0)
    for name, values in times.items():
        least = np.min(values, axis=0)
        print(f"| {name} | {least[0]:.2f} s | {least[1]:.2f} CPU s | {(least / reference).round(2)} |", flush=True)


def write_images(directory, image_count, source_paths=()):
    """Write distinct JPEGs, and return their sizes. With ``source_paths``, each is a cyclic shift of one of those."""
    directory.mkdir()
    rng, sizes = np.random.default_rng(0), []
    for index in range(image_count):
        if source_paths:
            pixels = np.asarray(Image.open(source_paths[index % len(source_paths)]))
            image = Image.fromarray(np.roll(pixels, index // len(source_paths) * pixels.shape[1] // 11, axis=1))
        else:
            image = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((160, 128))
        image.save(directory / f"{index:05}.jpg")
        sizes.append(image.size)
    return sizes


def benchmark_check_data(options, directory):
    source_paths = sorted(options.images.rglob("*.jpg")) if options.images else ()
    sizes, rng = write_images(directory / "data", 4820, source_paths), np.random.default_rng(0)
    with open(directory / "data/labels.csv", "w") as file:
        file.write("image,x,y\n")
        for index, size in enumerate(sizes):
            file.writelines(f"{index:05}.jpg,{x:.2f},{y:.2f}\n" for x, y in rng.uniform(0, size, (500, 2)).tolist())
    arguments = ["-m", "study", "check-data", directory / "data", "--json"]
    time_commands({"baseline": (options.baseline, arguments), "current": (ROOT, arguments)}, options.repeats)


def benchmark_predict(options, directory):
    write_images(directory / "small", 1)

    def build_commands(images):
        checkouts = {"baseline": options.baseline, "current": ROOT}
        models = {"baseline": options.baseline_model or options.model, "current": options.model}
        return {
            f"{name}, {images.name}": (
                checkout,
                ["-m", "study", "predict", models[name], images, "--out", directory / name],
            )
            for name, checkout in checkouts.items()
        }

    time_commands({"import torch": (ROOT, ["-c", "import torch"])} | build_commands(directory / "small"), 3)
    if options.images:
        time_commands(build_commands(options.images), options.repeats)


def format_label_files(names, points):
    """Return, for each format, the files that give each of the named images the same 160×128 ``points``."""

    def join(template, separator="", name=""):
        return separator.join(template.format(x=x, y=y, u=x / 160, v=y / 128, name=name) for x, y in points)

    def for_each_image(suffix, content):
        return {name.replace(".jpg", suffix): content for name in names}

    def for_all_images(name, header, template):
        return {name: header + "".join(join(template, name=image) for image in names)}

    pairs = [{"x": x, "y": y} for x, y in points]
    keypoints = [{"x": x / 1.6, "y": y / 1.28, "original_width": 160, "original_height": 128} for x, y in points]
    regions = [{"shape_attributes": {"name": "point", "cx": x, "cy": y}} for x, y in points]
    box = "<bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x}</xmax><ymax>{y}</ymax></bndbox>"
    markers = join("<Marker><MarkerX>{x}</MarkerX><MarkerY>{y}</MarkerY></Marker>")
    cvat_images = "".join(f'<image name="{name}"><points points="{join("{x},{y}", ";")}"/></image>' for name in names)
    results = [{"type": "keypoint", "value": keypoint} | keypoint for keypoint in keypoints]
    cell = json.dumps(keypoints).replace('"', '""')
    mask, roi, arrays = (
        Image.new("L", (160, 128)),
        roifile.ImagejRoi.frompoints(points),
        [io.BytesIO() for _ in range(3)],
    )
    ImageDraw.Draw(mask).point([tuple(point) for point in points], 255)
    roi.roitype = roifile.ROI_TYPE.POINT
    mask.save(arrays[0], "PNG"), np.save(arrays[1], points), scipy.io.savemat(arrays[2], {"annPoints": points})
    return {
        "table, one file": for_all_images("labels.csv", "image,x,y\n", "{name},{x},{y}\n"),
        "table": for_each_image(".txt", join("{x} {y}\n")),
        "imagej": for_each_image(".csv", "Area,X,Y\n" + join("0,{x},{y}\n")),
        "makesense": for_all_images("labels.csv", "", "a,{x},{y},{name},160,128\n"),
        "carpk": {
            f"Annotations/{name}": text for name, text in for_each_image(".txt", join("{x} {y} {x} {y} 1\n")).items()
        },
        "dotdotgoose_csv": for_all_images("labels.csv", "survey id,image,class,x,y\n", ",{name},a,{x},{y}\n"),
        "via_csv": for_all_images(
            "labels.csv",
            "filename,region_shape_attributes\n",
            '{name},"{{""name"":""point"",""cx"":{x},""cy"":{y}}}"\n',
        ),
        "label_studio_csv": {
            "labels.csv": "annotation_id,image,points,lead_time\n" + "".join(f'1,{name},"{cell}",1\n' for name in names)
        },
        "yolo": for_each_image(".txt", join("0 {u} {v} 0.1 0.1\n")),
        "voc": for_each_image(".xml", f"<annotation>{join(f'<object>{box}</object>')}</annotation>"),
        "cell_counter": for_each_image(
            ".xml", f"<CellCounter_Marker_File><Marker_Type>{markers}</Marker_Type></CellCounter_Marker_File>"
        ),
        "cvat": {"labels.xml": f"<annotations>{cvat_images}</annotations>"},
        "json": for_each_image(".json", points),
        "cclabeler": for_each_image(".json", {"points": pairs, "boxes": [dict.fromkeys(("sx", "sy", "ex", "ey"), 5)]}),
        "labelme": for_each_image(
            ".json", {"shapes": [{"shape_type": "point", "points": [point]} for point in points]}
        ),
        "geojson": for_each_image(
            ".geojson", [{"geometry": {"type": "Point", "coordinates": point}} for point in points]
        ),
        "fsc147": {"labels.json": {name: {"points": points} for name in names}},
        "dotdotgoose": {"labels.pnt": {"points": {name: {"a": pairs} for name in names}}},
        "via": {"labels.json": {name: {"filename": name, "regions": regions} for name in names}},
        "label_studio": {
            "labels.json": [{"data": {"image": name}, "annotations": [{"result": results}]} for name in names]
        },
        "label_studio_min": {
            "labels.json": [{"image": name, "annotation_id": 1, "points": keypoints} for name in names]
        },
        "coco": {
            "labels.json": {
                "images": [{"id": name, "file_name": name} for name in names],
                "annotations": [{"image_id": name, "bbox": [x, y, 1, 1]} for name in names for x, y in points],
            }
        },
        "dot_mask": for_each_image("_dots.png", arrays[0].getvalue()),
        "npy": for_each_image(".npy", arrays[1].getvalue()),
        "mat": for_each_image(".mat", arrays[2].getvalue()),
        "imagej_roi": for_each_image(".roi", roi.tobytes()),
    }


def print_scaling(name, run, small, large, repeat_count):
    """Print the CPU time of ``run(small)`` and ``run(large)``. Ten small calls alternate with one large call."""
    run(small)
    seconds = []
    for _ in range(repeat_count):
        for directory, call_count in ((small, 5), (large, 1), (small, 5)):
            start = time.process_time()
            for _ in range(call_count):
                run(directory)
            seconds.append(time.process_time() - start)
    before, large_seconds, after = np.reshape(seconds, (-1, 3)).mean(axis=0)
    small_seconds = (before + after) / 10
    print(f"| {name} | {small_seconds:.3f} | {large_seconds:.2f} | {large_seconds / small_seconds:.1f}× |", flush=True)


def benchmark_scaling(options, directory):
    """Read 100 and 1,000 images of 50 points in each format, and then train and audit on them."""
    points = np.random.default_rng(0).integers(2, 126, (50, 2)).tolist()
    roots, all_files = [directory / "small", directory / "large"], []
    for root, image_count in zip(roots, (100, 1000), strict=True):
        write_images(root, image_count)
        (root / "Annotations").mkdir()
        all_files.append(format_label_files([f"{index:05}.jpg" for index in range(image_count)], points))
    for name in all_files[0]:
        files = {
            root / file: text for root, item in zip(roots, all_files, strict=True) for file, text in item[name].items()
        }
        for path, content in files.items():
            content = content if isinstance(content, str | bytes) else json.dumps(content)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        print_scaling(name, read_dataset, *roots, options.repeats)
        for path in files:
            path.unlink()

    for root in roots:
        rows = ["image,x,y"]
        for path in list(root.glob("*.jpg")):
            path.with_suffix("").mkdir()
            path.rename(path.with_suffix("") / "frame.jpg")
            rows += [f"{path.stem}/frame.jpg,{x},{y}" for x, y in points]
        (root / "labels.csv").write_text("\n".join(rows))
    print_scaling("one name in every directory", read_dataset, *roots, options.repeats)
    call_numbers = itertools.count()  # a new output path prevents resumption
    for command in (["train"], ["audit", "--epochs", 1, "--folds", 2]):

        def run(root, command=command):
            output = directory / f"{next(call_numbers)}.safetensors"
            invoke_cli(*command, "demo", "--set", f"data.path={root}", "--set", "train.epochs=2", "--out", output)

        print_scaling(command[0], run, *roots, options.repeats)


def main():
    benchmarks = {"check-data": benchmark_check_data, "predict": benchmark_predict, "scaling": benchmark_scaling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--baseline", type=Path, help="a checkout of the version to compare with")
    parser.add_argument("--images", type=Path, help="a directory of JPEG photos; by default, small generated images")
    parser.add_argument("--model", type=Path, help="for predict: a model file")
    parser.add_argument("--baseline-model", type=Path, help="the same network, if the baseline cannot open --model")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmarks[options.benchmark](options, Path(directory))


if __name__ == "__main__":
    main()
