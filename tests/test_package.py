import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.study.commands import ROOT
from trainable.plugin_imports import BMCOUNT_PACKAGES


def test_the_wheel_holds_every_file_of_the_packages_and_the_command(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    files = [
        path for name in BMCOUNT_PACKAGES for path in (ROOT / name).rglob("*.*") if "__pycache__" not in path.parts
    ]
    with zipfile.ZipFile(wheel) as archive:
        assert {path.relative_to(ROOT).as_posix() for path in files} <= set(archive.namelist())
        (entry_points,) = (name for name in archive.namelist() if name.endswith("entry_points.txt"))
        assert b"bmcount = study.cli.app:main" in archive.read(entry_points)
