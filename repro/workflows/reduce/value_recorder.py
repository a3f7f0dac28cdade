"""Runs inside a watched candidate, on Python 3.7 and later, and notes what its expressions give."""

from __future__ import annotations

import json
import math
import os
import sys
from typing import Any

DESCRIBED = 32
"""How many of an expression's values are looked at; later ones are only counted."""
LARGEST_READ = 4096
"""Reading a larger tensor could start OpenMP's threads, and so change what the script does."""


class Recorder:
    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._counts: dict[int, int] = {}

    def __call__(self, site: int, value: Any = Ellipsis) -> Any:
        count = self._counts[site] = self._counts.get(site, 0) + 1
        if count <= DESCRIBED:
            try:
                text = _describe(value, 0)
            except Exception:
                text = ""
            os.write(self._file, f"{site} {count} {text}\n".encode())
        elif count & (count - 1) == 0:
            os.write(self._file, f"{site} {2 * count} ...\n".encode())
        return value


def _describe(value: Any, depth: int) -> str:
    kind = type(value)
    torch: Any = sys.modules.get("torch")
    if value is None or kind in (bool, int):
        return repr(value)
    if kind is float:
        return repr(float(f"{value:.3g}")) if math.isfinite(value) else f'float("{value}")'
    if kind is str:
        return json.dumps(value) if len(value) <= 40 and value.isascii() else ""
    if kind in (tuple, list, getattr(torch, "Size", None)) and len(value) <= 6 and depth < 2:
        items = [_describe(item, depth + 1) for item in value]
        shape = "[{}]" if kind is list else "({},)" if len(items) == 1 else "({})"
        return shape.format(", ".join(items)) if all(items) else ""
    if torch is None:
        return ""
    if kind is torch.dtype:
        return str(value)
    if kind is torch.device:
        return f'"{value}"'
    return _describe_tensor(torch, value) if kind in (torch.Tensor, torch.nn.Parameter) else ""


def _describe_tensor(torch: Any, tensor: Any) -> str:
    if tensor.layout != torch.strided or tensor.is_quantized:
        return ""
    shape = tuple(tensor.shape)
    maker, args = "rand" if tensor.is_floating_point() else "zeros", [", ".join(map(str, shape)) or "()"]
    if tensor.device.type != "cpu":
        args.append(f'device="{tensor.device}"')
    elif tensor.is_floating_point() and tensor.numel() <= LARGEST_READ and tensor.detach().isnan().any():
        maker, args = "full", [str(shape), 'float("nan")']
    if tensor.dtype != torch.float32:
        args.append(f"dtype={tensor.dtype}")
    if tensor.requires_grad:
        args.append("requires_grad=True")
    return f"torch.{maker}({', '.join(args)})"
