"""`bmcount preset`."""

from typing import Annotated

import typer


def preset(name: Annotated[str | None, typer.Argument()] = None) -> None:
    """List the presets, or print one to start from."""
    from study.config.loader import get_preset_path, list_presets

    if name:
        print(get_preset_path(name).read_text(encoding="utf-8"), end="")
        return
    presets = list_presets()
    width = max(map(len, presets)) + 2
    for preset_name, path in presets.items():
        print(f"{preset_name:{width}}{path.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")
