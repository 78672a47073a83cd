"""Tensors and JSON metadata in one safetensors file. Unlike a pickle, it cannot run code."""

import json
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from trainable.errors import UserError
from trainable.storage.format_version import check_format_version

TENSOR_FILE_FORMAT = 1
DTYPE_NAMES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def serialize_tensors(tensors: dict[str, Tensor], metadata: dict[str, Any]) -> bytes:
    """Return the content of a safetensors file with `tensors`, from any device, and `metadata`."""
    return bytes(serialize_tensors_to_buffer(tensors, metadata))


def serialize_tensors_to_buffer(tensors: dict[str, Tensor], metadata: dict[str, Any]) -> memoryview:
    """Like `serialize_tensors`, with one copy of each tensor: from its device into the returned buffer.

    The library's writer makes three copies and holds the GIL meanwhile, so it would stall training from any thread.
    """
    header: dict[str, Any] = {
        "__metadata__": {"bmcount": json.dumps({"format_version": TENSOR_FILE_FORMAT} | metadata)}
    }
    data_size = 0
    for key, tensor in sorted(tensors.items(), key=lambda item: (-item[1].element_size(), item[0])):  # keeps alignment
        offsets = [data_size, data_size := data_size + tensor.nbytes]
        header[key] = {"dtype": DTYPE_NAMES[tensor.dtype], "shape": list(tensor.shape), "data_offsets": offsets}
    encoded_header = json.dumps(header).encode()
    encoded_header += b" " * (-len(encoded_header) % 8)
    prefix = len(encoded_header).to_bytes(8, "little") + encoded_header

    buffer = torch.empty(len(prefix) + data_size, dtype=torch.uint8, device="cpu")
    for key, tensor in tensors.items():
        start, end = (len(prefix) + offset for offset in header[key]["data_offsets"])
        buffer[start:end].view(tensor.dtype).view(tensor.shape).copy_(tensor.detach())
    content = buffer.numpy().data
    content[: len(prefix)] = prefix
    return content


def deserialize_tensors(content: bytes, name: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the CPU tensors and the metadata in `content`. `name` identifies the file in error messages."""
    try:
        tensors = safetensors.torch.load(content)
        # The library reads metadata only from a local file. It is in the JSON header, after the header's length.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        metadata = json.loads(header["__metadata__"]["bmcount"])
        version = metadata.pop("format_version")
    except (SafetensorError, KeyError, ValueError):
        raise UserError(f"{name} is damaged, or is not a file that bmcount wrote.") from None
    check_format_version(version, TENSOR_FILE_FORMAT, name)
    return tensors, metadata
