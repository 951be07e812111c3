"""Having LLVM make machine code for this processor, and loading such code."""

import ctypes
import functools
import sys
import threading
from typing import Any, NamedTuple

from llvmlite import binding

COUNTER_SPACING = 16  # in integers: each of the driver's counters has cache lines to itself

_LLVM = threading.Lock()
_DRIVER = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 6)


class Host(NamedTuple):
    """A processor, in LLVM's words."""

    triple: str
    name: str
    features: str


@functools.cache
def host() -> Host:
    """Describe the processor that this runs on."""
    binding.check_jit_execution()  # some systems forbid running code that was not in a file
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    return Host(binding.get_process_triple(), binding.get_host_cpu_name(), features)


@functools.cache
def give_way() -> int | None:
    """Return the address of the system's function by which a thread offers its core to others."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value


class Library:
    """The driver, and some nests' functions. They last as long as this does."""

    def __init__(self, code: bytes, nests: int) -> None:
        with _LLVM:
            engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine())
            engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
            self.functions = [engine.get_function_address(f"nest{n}") for n in range(nests)]
            self.driver = _DRIVER(engine.get_function_address("driver"))
        self._engine, self._code = engine, code


def _target_machine() -> Any:
    triple, name, features = host()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(name, features, opt=2, jit=True)


def compiled(module: Any) -> bytes:
    """Return the object code for a module of `llvmlite.ir`."""
    machine = _target_machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    with (
        _LLVM,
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
