import pytest
import yaml

from analysis.redaction import redact_study_file, redact_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Cannot read /home/me/data/1.jpg: truncated", "Cannot read 1.jpg: truncated"),
        ("No such file: '/home/my name/data set/1.jpg'", "No such file: '1.jpg'"),
        (r"Cannot read C:\Users\me\1.jpg", "Cannot read 1.jpg"),
        ("Cannot open s3://private-bucket/data/1.jpg", "Cannot open 1.jpg"),
        ("worker died (ip=10.0.3.17, pid=4)", "worker died (ip=node, pid=4)"),
        ("torch 2.9.0 lost 1/2 of train/1.jpg, a / b", "torch 2.9.0 lost 1/2 of train/1.jpg, a / b"),
    ],
)
def test_text_loses_directories_and_addresses(text, expected):
    assert redact_text(text) == expected


def test_known_paths_and_hosts_are_replaced():
    text = "gpu-7 cannot read /mnt/my data/part A/train/1.jpg, but gpu-77 can"
    assert (
        redact_text(text, ["/mnt/my data/part A"], ["gpu-7"]) == "node cannot read part A/train/1.jpg, but gpu-77 can"
    )


def test_study_file_keeps_only_the_names_of_paths():
    config = {
        "data": {"path": "s3://bucket/part_A/?endpoint_override=host:9000", "fold": 1},
        "model": {"weights": "hub"},
        "plugins": ["/home/me/blocks.py"],
        "grid": {"data.path": ["/a/one", "../me/two"], "size": {"big": {"model.weights": "/w/big.safetensors"}}},
        "search": {"trials": 3, "storage": "postgresql://host/db"},
        "tracking": {"mlflow": "http://host"},
    }
    assert yaml.safe_load(redact_study_file(yaml.safe_dump(config))) == {
        "data": {"path": "part_A", "fold": 1},
        "model": {"weights": "hub"},
        "plugins": ["blocks.py"],
        "grid": {"data.path": ["one", "two"], "size": {"big": {"model.weights": "big.safetensors"}}},
        "search": {"trials": 3},
    }
