"""The environment variables that steer the libraries under test."""

import re
from collections.abc import Mapping

from repro.secrets import may_be_secret, without_credentials

_PREFIXES = """
OMP_ KMP_ GOMP_ MKL_ DNNL_ ONEDNN_ OPENBLAS_ SYCL_ ZE_ ZES_ UR_L0_ POCL_ OCL_ICD_ IGC_ MALLOC_
PYTORCH_CUDA_ PYTORCH_XPU_ PYTORCH_HIP_ PYTORCH_JIT TORCH_CUDNN_ CUBLAS_ CUDNN_ NEO_ ZEX_
"""
_NAMES = """
LD_LIBRARY_PATH LD_PRELOAD GLIBC_TUNABLES PYTHONPATH PYTHONMALLOC PYTHONHASHSEED PYTHONOPTIMIZE
ATEN_CPU_CAPABILITY ATEN_THREADING PYTORCH_ALLOC_CONF PYTORCH_NO_CUDA_MEMORY_CACHING
PYTORCH_ENABLE_XPU_FALLBACK PYTORCH_NVML_BASED_CUDA_CHECK TORCH_DEVICE_BACKEND_AUTOLOAD
TORCH_ALLOW_TF32_CUBLAS_OVERRIDE TORCH_COMPILE_DISABLE TORCHDYNAMO_DISABLE TORCH_CUDA_ARCH_LIST
IPEX_FP32_MATH_MODE IPEX_TILE_AS_DEVICE IPEX_XPU_ONEDNN_LAYOUT IPEX_XPU_SYNC_MODE CUDA_VISIBLE_DEVICES
CUDA_DEVICE_ORDER CUDA_LAUNCH_BLOCKING CUDA_MODULE_LOADING CUDA_CACHE_DISABLE CUDA_DEVICE_MAX_CONNECTIONS
CUDA_FORCE_PTX_JIT CUDA_HOME NVIDIA_TF32_OVERRIDE NVIDIA_DRIVER_CAPABILITIES NCCL_P2P_DISABLE
NCCL_IB_DISABLE NCCL_SHM_DISABLE NCCL_ALGO NCCL_PROTO HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES
HSA_OVERRIDE_GFX_VERSION ONEAPI_DEVICE_SELECTOR ONEAPI_ROOT NEOReadDebugKeys OverrideGpuAddressSpace
EnableImplicitScaling OverrideDefaultFP64Settings OPENCL_VENDOR_PATH PYOPENCL_CTX PYOPENCL_BUILD_OPTIONS
RUSTICL_ENABLE UR_LOADER_USE_LEVEL_ZERO_V2 UR_ADAPTERS_FORCE_LOAD ZEL_DRIVERS_ORDER
"""
_JOB_IDS = """
SLURM_JOB_ID SLURM_JOBID PBS_JOBID LSB_JOBID JOB_ID GITHUB_RUN_ID CI_JOB_ID CI_PIPELINE_ID BUILD_ID
BUILDKITE_JOB_ID
"""


def steering_variables(environ: Mapping[str, str], host: str) -> dict[str, str]:
    """Paths lose what differs from one job or host to the next."""
    passing = {environ[name]: "$JOB" for name in _JOB_IDS.split() if environ.get(name)}
    passing |= {name: "$HOST" for name in (host, host.partition(".")[0]) if name}
    home = environ.get("HOME", "").rstrip("/")
    names, prefixes = set(_NAMES.split()), tuple(_PREFIXES.split())
    variables = {}
    for name in sorted(environ):
        if (name in names or name.startswith(prefixes)) and not may_be_secret(name):
            value = without_credentials(environ[name])
            if "/" in value:
                value = re.sub(rf"(?<![^:=]){re.escape(home)}(?![^/:])", "~", value) if home else value
                for word, mark in passing.items():
                    value = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_]|\.\d)", mark, value)
            variables[name] = value
    return variables
