"""Tells frames that identify a bug from those that every failure passes through."""

import os
import re

from repro.evidence.backtrace import INTERPRETER
from repro.model import Frame
from repro.model.notebook import split_cell

_SYSTEM = re.compile(
    r"(libc|libm|libdl|libpthread|librt|libstdc\+\+|libgcc_s|libffi|libunwind|_ctypes|linux-vdso)[.-]|\[vdso"
)
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python[\d.]+t?/(?!.*-packages/)|^<frozen ")
_BOILERPLATE = re.compile(
    r"(std|(__)?(gnu_cxx|cxxabiv1|rustc)|core::panicking)::|c10::(detail::torch\w+Fail|Error|Warning)|__clang_call_term"
    r"|dnnl::impl::(for_nd|parallel)"
)
_INSTALLED = re.compile(r"(site|dist)-packages/|/torchinductor_|/\.cache/(huggingface|torch)/")
_GPU_DRIVER = re.compile(r"lib(cuda\.|ze_|igdrcl|OpenCL|pocl|nvidia-opencl|amdocl|intelocl)")
_ALLOCATOR = re.compile(
    r"_int_\w+|malloc\w*|unlink_chunk|c?free|calloc|realloc|\w*memalign|tcache_\w+|sysmalloc"
)
# Every loop of torch's is compiled into one of these, with its own function among the template arguments.
_TORCHS_LOOP = re.compile(r"(?:::callback_fn|::invoke_parallel)<.*?\b(at::native::[\w:]+)\(")


def library_name(path: str) -> str:
    """Without the folder, the version, or the hash that wheel builders add."""
    name = os.path.basename(path).removesuffix(" (deleted)")
    name = re.sub(r"(-[0-9a-f]{8})+|\.cpython-[^.]*|\.abi3|(?<=\.so)[.\d]+$", "", name)
    return "python" if INTERPRETER.search("/" + name) else re.sub(r"-\d+\.[\d.]+(?=\.so$)", "", name)


def short_name(symbol: str) -> str:
    """A demangled name without its return type, template arguments, parameters and compiler suffixes."""
    # Rust writes a method as `<Type>::name` or `<Type as Trait>::name`.
    symbol = re.sub(r"^<(?:&(?:mut )?|dyn )*([\w:]+).*>(?=::\w+(::[{<].*)?$)", r"\1", symbol)
    symbol = re.sub(r"::<impl .*?>(?=::\w+(::\{.*)?$)|::(<.*>|\{[^(]*\})$", "", symbol)
    name = re.sub(r"\(anonymous namespace\)::| \(inlined\)| \[clone .*|\[abi:\w+\]", "", symbol)
    name = loop[1] if (loop := _TORCHS_LOOP.search(name)) else name
    name = re.sub(r"operator(<<|>>|<=?|>=?|->|\(\))", "operator", name)
    kept, depth = [], 0
    for character in name:
        depth += character in "<({"
        if depth == 0:
            kept.append(character)
        depth -= depth > 0 and character in ">)}"
    words = [word for word in "".join(kept).replace(" const", "").split() if word.strip("&*")]
    name = re.sub(r"::::.*|\..*", "", words[-1] if words else "")
    # One function has a copy for each instruction set.
    name = re.sub(r"::(DEFAULT|AVX\w*|CPU_CAPABILITY)\b", "", name)
    return re.sub(r"^__(GI_+|libc_)?(?=[a-z])|_(sse|ssse|avx|evex)\w*$", "", name)


def is_system(frame: Frame) -> bool:
    """In the C and C++ runtimes, the interpreter or its standard library."""
    if frame.kind != "native":
        return frame.kind == "fold" or bool(_STANDARD_LIBRARY.search(frame.file))
    return bool(
        _SYSTEM.match(os.path.basename(frame.file))
        or INTERPRETER.search(frame.file)
        or _STANDARD_LIBRARY.search(frame.file)
        or _BOILERPLATE.match(short_name(frame.function))
    )


def is_own(frame: Frame, script: str = "") -> bool:
    """In Python code of the user's, and not of a library, a compiler or an installed program."""
    if frame.kind != "python" or (script and split_cell(frame.file)[0] == script):
        return frame.kind == "python"
    program = re.search(r"/bin/[^/.]+$", frame.file) and "sys.exit(" in frame.text
    return bool(frame.text) and not (program or is_system(frame) or _INSTALLED.search(frame.file))


def is_gpu_driver(path: str) -> bool:
    return bool(_GPU_DRIVER.match(library_name(path)))


def is_allocator(frame: Frame) -> bool:
    return bool(_ALLOCATOR.fullmatch(short_name(frame.function)))


def is_loader(frame: Frame) -> bool:
    return frame.kind == "native" and os.path.basename(frame.file).startswith(("ld-linux", "ld-2"))
