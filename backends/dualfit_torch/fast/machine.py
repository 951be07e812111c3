"""Getting machine code for this processor, from LLVM or from the cache, and loading it."""

import ctypes
import functools
import hashlib
import importlib.resources
import sys
import threading
from collections.abc import Sequence
from typing import Any

import llvmlite
from llvmlite import binding

import dualfit
from dualfit_torch.fast import cache
from dualfit_torch.fast.nests import Nest
from dualfit_torch.fast.tiling import Processor, Tiling

COUNTER_SPACING = 16  # in integers: each of the driver's counters has cache lines to itself

_LLVM = threading.Lock()
_DRIVER = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 6)


@functools.cache
def _host() -> tuple[str, str, str]:
    binding.check_jit_execution()  # some systems forbid running code that was not in a file
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


@functools.cache
def give_way() -> int | None:
    """Return the address of the system's function by which a thread offers its core to others."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value


def processor() -> Processor:
    """Describe this machine's vectors."""
    triple, _, features = _host()
    if "+avx512f" in features.split(","):
        return Processor(16, 32)
    if "+avx" in features.split(","):
        return Processor(8, 16)
    return Processor(4, 16 if triple.startswith("x86") else 32)


class Library:
    """The driver, and a function for each of some nests. They last as long as this does."""

    def __init__(self, nests: Sequence[tuple[Nest, Tiling]], lanes: int) -> None:
        described = repr((_version(), _host(), lanes, nests))
        key = hashlib.sha256(described.encode()).hexdigest()
        with _LLVM:
            code = cache.read(key)
            if code is None:
                code = _compiled(nests, lanes)
                cache.write(key, code)
            engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine())
            engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
            self.functions = [engine.get_function_address(f"nest{n}") for n in range(len(nests))]
            self.driver = _DRIVER(engine.get_function_address("driver"))
        self._engine, self._code = engine, code


@functools.cache
def _version() -> str:
    """Changes whenever the same nests might give other code."""
    files = sorted(importlib.resources.files(__package__).iterdir(), key=lambda file: file.name)
    sources = b"".join(file.read_bytes() for file in files if file.is_file())
    return f"{dualfit.__version__} {llvmlite.__version__} {hashlib.sha256(sources).hexdigest()}"


def _target_machine() -> Any:
    triple, name, features = _host()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(name, features, opt=2, jit=True)


def _compiled(nests: Sequence[tuple[Nest, Tiling]], lanes: int) -> bytes:
    # Imported here, since a process that finds its code in the cache is quicker without them.
    from llvmlite import ir

    from dualfit_torch.fast import codegen, driver

    machine = _target_machine()
    module = ir.Module()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    driver.define(module, "driver", machine.triple.startswith("x86"), COUNTER_SPACING)
    for number, (nest, tiling) in enumerate(nests):
        codegen.define(module, f"nest{number}", nest, tiling, lanes)

    with (
        binding.create_context() as context,
        binding.parse_assembly(str(module), context) as parsed,
    ):
        parsed.verify()
        options = binding.create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
        passes = binding.create_pass_builder(machine, options)
        passes.getModulePassManager().run(parsed, passes)
        code: bytes = machine.emit_object(parsed)
    return code
