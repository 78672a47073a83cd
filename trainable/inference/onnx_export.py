"""Export of a model to ONNX, with a dynamic image size."""

import contextlib
import copy
import io
import logging
import warnings
from typing import TYPE_CHECKING

import numpy as np
import onnx
import torch
from PIL import Image
from torch import Tensor, nn

from trainable.config import STRIDE
from trainable.errors import UserError

if TYPE_CHECKING:
    from trainable.inference.predictor import Predictor

MAX_RELATIVE_ERROR = 1e-3
_EXAMPLE_SHAPE = (1, 203, 277, 3)
_VERIFICATION_SIZES = ((352, 160), (291, 330))  # (width, height); only the first needs no padding

# `ImageTransform.transform_image` for `data.max_side`. Pillow's bicubic filter has the coefficient -0.5.
_RESIZE_GRAPH = """
<ir_version: {ir_version}, opset_import: ["" : {opset}]>
resize (uint8[1, height, width, 3] image) => (uint8[1, resized_height, resized_width, 3] resized)
<double max_side = {{{max_side}}}, double one = {{1}}, float black = {{0}}, float white = {{255}}>
{{
    sides = Shape <start = 1, end = 3> (image)
    real_sides = Cast <to = 11> (sides)
    shorter_side = ReduceMin (real_sides)
    ratio = Div (max_side, shorter_side)
    factor = Min (ratio, one)
    scaled_sides = Mul (real_sides, factor)
    rounded_sides = Round (scaled_sides)
    target_sides = Cast <to = 7> (rounded_sides)
    planes = Transpose <perm = [0, 3, 1, 2]> (image)
    real_planes = Cast <to = 1> (planes)
    filtered = Resize <mode = "cubic", cubic_coeff_a = -0.5, antialias = 1, exclude_outside = 1, axes = [2, 3]> (
        real_planes, , , target_sides)
    clipped = Clip (filtered, black, white)
    rounded = Round (clipped)
    bytes = Cast <to = 2> (rounded)
    resized = Transpose <perm = [0, 2, 3, 1]> (bytes)
}}
"""


class _CountingGraph(nn.Module):
    """Maps (1, H, W, 3) RGB bytes to the (1,) count and the (1, rows, columns) count map."""

    def __init__(self, predictor: "Predictor") -> None:
        super().__init__()
        self.network = copy.deepcopy(predictor.network).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.network.precision = "float32"
        self.method = predictor.method

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        count_map = self.method.count_map(self.network(image))
        return count_map.sum(2).sum(1), count_map


def export_onnx(predictor: "Predictor") -> bytes:
    """Return an ONNX model with the input ``image`` and the outputs ``count`` and ``count_map``.

    Raises:
        UserError: If the network cannot be exported, or if ONNX Runtime's counts differ from the predictor's.
    """
    config = predictor.config
    model = _trace_network(predictor, "resized" if config.data.max_side else "image")
    _verify_counts(predictor, model)
    if config.data.max_side:
        opset = next(entry.version for entry in model.opset_import if entry.domain == "")
        text = _RESIZE_GRAPH.format(ir_version=model.ir_version, opset=opset, max_side=config.data.max_side)
        resize = onnx.compose.add_prefix(
            onnx.parser.parse_model(text), "resize/", rename_inputs=False, rename_outputs=False
        )
        model = onnx.compose.merge_models(resize, model, [("resized", "resized")])
    onnx.helper.set_model_props(model, {"method": config.method, "stride": str(STRIDE)})
    return model.SerializeToString()


def _trace_network(predictor: "Predictor", input_name: str) -> onnx.ModelProto:
    graph, example = _CountingGraph(predictor).eval(), torch.zeros(_EXAMPLE_SHAPE, dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        graph(example)  # fills the caches of constant tensors, which tracing would fill with symbolic ones
        try:
            program = torch.onnx.export(
                graph,
                (example,),
                input_names=[input_name],
                output_names=["count", "count_map"],
                dynamic_shapes=({1: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO},),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise _build_export_error(predictor, str(error.__cause__ or error).strip().partition("\n")[0]) from error
    assert program is not None
    model = program.model_proto
    # The exporter attaches stack traces, which contain this machine's paths.
    for item in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.value_info):
        item.ClearField("metadata_props")
    return model


def _verify_counts(predictor: "Predictor", model: onnx.ModelProto) -> None:
    """Tracing fixes any branch that depends on the image's size, so other sizes are compared with PyTorch."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    graph, texture = _CountingGraph(predictor), np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    for size in _VERIFICATION_SIZES:
        pixels = np.array(Image.fromarray(texture).resize(size))[None]
        with torch.no_grad():
            expected = float(graph(torch.from_numpy(pixels))[0])
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
            actual = float(session.run(["count"], {model.graph.input[0].name: pixels})[0][0])
        except Exception as error:  # ONNX Runtime's exceptions have no common base class
            raise _build_export_error(predictor, f"at {size[0]}×{size[1]} pixels: {str(error)[:200]}") from error
        if abs(actual - expected) > MAX_RELATIVE_ERROR * max(expected, 1):
            raise _build_export_error(
                predictor, f"at {size[0]}×{size[1]} pixels it counts {actual:g}, not {expected:g}"
            )


def _build_export_error(predictor: "Predictor", cause: str) -> UserError:
    return UserError(
        f"Cannot export model.backbone={predictor.config.model.backbone} to ONNX with a dynamic image size: {cause}"
    )
