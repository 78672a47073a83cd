"""The console and the arguments that several commands share."""

from typing import Annotated, Any, override

import typer
from rich.console import Console
from rich.text import Text

from trainable.text import escape_control_characters


class PlainConsole(Console):
    """A console that prints names and paths literally: not as markup, not as terminal escapes, and unwrapped."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)

    @override
    def render_str(self, text: str, **options: Any) -> Text:
        printable = escape_control_characters(text).encode(self.encoding, "backslashreplace").decode(self.encoding)
        return super().render_str(printable, **options)


console, error_console = PlainConsole(), PlainConsole(stderr=True)

StudyName = Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or the name of a preset.")]
StudyFolder = Annotated[str, typer.Argument(metavar="DIR", help="A study's directory or s3:// URI.")]
ModelSource = Annotated[str, typer.Argument(metavar="DIR", help="A study's directory or s3:// URI, or a model file.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one key. The value is YAML.")
]
MethodName = Annotated[str | None, typer.Option(help="Use this method's model, not the best one on validation.")]
GridCell = Annotated[str | None, typer.Option(metavar="LABEL", help="Use a model of this cell of the study's grid.")]
Plugins = Annotated[
    list[str] | None, typer.Option("--plugin", help="A plug-in file that defines the model's method or components.")
]
Classes = Annotated[list[str] | None, typer.Option("--class", help="Count only the labels of this class.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace output files that this command did not write, or that were edited.")
]
LabelFormat = Annotated[
    str | None, typer.Option("--format", help="The reader for the label files (data.format). Default: detected.")
]
PixelSize = Annotated[float | None, typer.Option(help="The length of a pixel in the labels' unit (data.pixel_size).")]
