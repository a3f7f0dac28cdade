# /// script
# requires-python = ">=3.7"
# dependencies = ["torch"]
#
# [tool.repro]
# report = "https://github.com/artyom-beilis/pytorch_dlprim/issues/7"
# reported-outcome = "abort"
# reported-versions = { python = "3.7" }
# timeout = 300
#
# [[tool.repro.variants]]
# name = "opencl-resnet-inference"
# args = ["--device", "opencl", "--resnet", "--inference"]
# dependencies = ["torchvision"]
# timeout = 600
# device = "opencl"
# reported = true
# control = "cpu-resnet-inference"
#
# [[tool.repro.variants]]
# name = "opencl-resnet-trace"
# args = ["--device", "opencl", "--resnet", "--trace"]
# dependencies = ["torchvision"]
# timeout = 600
# device = "opencl"
# control = "cpu-resnet-trace"
#
# [[tool.repro.variants]]
# name = "opencl-resnet-isnan"
# args = ["--device", "opencl", "--resnet", "--isnan"]
# dependencies = ["torchvision"]
# timeout = 600
# device = "opencl"
# control = "cpu-resnet-isnan"
#
# [[tool.repro.variants]]
# name = "opencl-linear-inference"
# args = ["--device", "opencl", "--inference"]
# timeout = 600
# device = "opencl"
# control = "cpu-linear-inference"
#
# [[tool.repro.variants]]
# name = "opencl-linear-trace"
# args = ["--device", "opencl", "--trace"]
# timeout = 600
# device = "opencl"
# control = "cpu-linear-trace"
#
# [[tool.repro.variants]]
# name = "opencl-linear-isnan"
# args = ["--device", "opencl", "--isnan"]
# timeout = 600
# device = "opencl"
# control = "cpu-linear-isnan"
#
# [[tool.repro.variants]]
# name = "opencl-move"
# args = ["--device", "opencl"]
# timeout = 600
# device = "opencl"
#
# [[tool.repro.variants]]
# name = "cpu-resnet-inference"
# args = ["--resnet", "--inference"]
# dependencies = ["torchvision"]
# device = "cpu"
#
# [[tool.repro.variants]]
# name = "cpu-resnet-trace"
# args = ["--resnet", "--trace"]
# dependencies = ["torchvision"]
# device = "cpu"
#
# [[tool.repro.variants]]
# name = "cpu-resnet-isnan"
# args = ["--resnet", "--isnan"]
# dependencies = ["torchvision"]
# device = "cpu"
#
# [[tool.repro.variants]]
# name = "cpu-linear-inference"
# args = ["--inference"]
# device = "cpu"
#
# [[tool.repro.variants]]
# name = "cpu-linear-trace"
# args = ["--trace"]
# device = "cpu"
#
# [[tool.repro.variants]]
# name = "cpu-linear-isnan"
# args = ["--isnan"]
# device = "cpu"
#
# [[tool.repro.variants]]
# name = "xpu-resnet"
# args = ["--device", "xpu", "--resnet", "--inference", "--trace", "--isnan"]
# dependencies = ["torchvision"]
# timeout = 600
# device = "xpu"
#
# [[tool.repro.variants]]
# name = "xpu-linear"
# args = ["--device", "xpu", "--inference", "--trace", "--isnan"]
# timeout = 600
# device = "xpu"
#
# [[tool.repro.variants]]
# name = "cuda-resnet"
# args = ["--device", "cuda", "--resnet", "--inference", "--trace", "--isnan"]
# dependencies = ["torchvision"]
# device = "cuda"
#
# [[tool.repro.variants]]
# name = "cuda-linear"
# args = ["--device", "cuda", "--inference", "--trace", "--isnan"]
# device = "cuda"
# ///
"""Moves a model and its input to an OpenCL device, then runs, traces or tests them for NaN.

Reported: an abort on a damaged heap, and none when nothing is moved; also errors from torch.jit.trace
and torch.isnan. Nearest to the report, which also used Glow: --device opencl --resnet --inference
"""

import argparse
import copy
import importlib.util
import math
import os
import sys
import tempfile
from typing import Any

import torch

if "--resnet" in sys.argv:
    import torchvision

TOLERANCE = 2e-3


def skip(reason: str) -> None:
    print(reason)
    sys.exit(77)


def compare(what: str, found: Any, expected: Any) -> None:
    error = float((found.cpu() - expected).norm() / expected.norm())
    print(f"{what}: relative error {error:.1e}", flush=True)
    if not error <= TOLERANCE:
        raise AssertionError(f"{what} differs from the CPU's: relative error {error:.1e}, over {TOLERANCE}")


parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("--device", choices=["cpu", "cuda", "xpu", "opencl"], default="cpu")
parser.add_argument("--resnet", action="store_true", help="use ResNet-18, not two linear layers")
parser.add_argument("--inference", action="store_true", help="run the model")
parser.add_argument("--trace", action="store_true", help="run the model through torch.jit.trace")
parser.add_argument("--isnan", action="store_true", help="look for a planted NaN with torch.isnan")
args = parser.parse_args()

if args.trace and not hasattr(torch.jit, "trace"):
    no_trace = f"torch {torch.__version__} no longer has torch.jit.trace"
    if not (args.inference or args.isnan):
        skip(no_trace)
    print(f"{no_trace}; that step is left out", flush=True)
    args.trace = False

if args.device == "opencl":
    # A cached kernel would stay behind, and would hide a fault in the driver's compiler.
    cache = tempfile.TemporaryDirectory()
    os.environ.update(XDG_CACHE_HOME=cache.name, CUDA_CACHE_DISABLE="1", DLPRIM_CACHE_DISABLE="1")

# The control loads the back end too, so that only the move sets the two apart.
has_dlprim = args.device in ("cpu", "opencl") and importlib.util.find_spec("pytorch_ocl") is not None
if has_dlprim:
    print("import pytorch_ocl", flush=True)
    import pytorch_ocl  # noqa: F401

device, index = args.device, os.environ.get("REPRO_OPENCL_DEVICE", "0")
if device == "opencl" and has_dlprim:
    device = f"ocl:{index}" if hasattr(torch, "ocl") else f"privateuseone:{index}"
elif device == "opencl":
    # torch-opencl loads itself with torch.
    if not hasattr(torch, "opencl"):
        skip("torch has no OpenCL back end: neither pytorch_ocl nor torch-opencl is loaded")
    if not torch.opencl.is_available():
        skip("torch-opencl finds no OpenCL device")
    device = f"opencl:{index}"
elif device != "cpu" and not (hasattr(torch, device) and getattr(torch, device).is_available()):
    skip(f"torch {torch.__version__} finds no {device} device")
if device == "cuda":
    # TF32, cuDNN's default, rounds coarsely enough to hide a wrong result.
    torch.backends.cudnn.allow_tf32 = False

torch.manual_seed(0)
torch.set_grad_enabled(False)
if args.resnet:
    reference = torchvision.models.resnet18().eval()
    sample = torch.rand(1, 3, 224, 224)
else:
    reference = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Linear(32, 8)).eval()
    sample = torch.rand(4, 16)

print(f"move to {device}", flush=True)
model = copy.deepcopy(reference).to(device)
data = sample.to(device)

if args.inference:
    print("inference", flush=True)
    compare("the output", model(data), reference(sample))

if args.trace:
    print("torch.jit.trace", flush=True)
    traced = torch.jit.trace(model, data)
    # A trace that had frozen its input would still be right about the input it was made from.
    other = torch.randn_like(sample)
    compare("the traced output", traced(other.to(device)), reference(other))

if args.isnan:
    print("torch.isnan", flush=True)
    planted = sample.clone()
    planted.view(-1)[5] = math.nan
    found = torch.isnan(planted.to(device)).cpu().flatten().nonzero().flatten().tolist()
    if found != [5]:
        raise AssertionError(f"torch.isnan should find one NaN, at 5; it found {len(found)}, at {found[:8]}")

print("move back", flush=True)
for moved, original in zip([data, *model.parameters()], [sample, *reference.parameters()]):
    if not torch.equal(moved.cpu(), original):
        raise AssertionError(f"a tensor of shape {list(original.shape)} came back changed from {device}")
