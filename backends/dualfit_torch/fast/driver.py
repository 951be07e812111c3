"""The compiled function that takes steps, by calling the functions of a table in turn.

A step is a row of phases, and each phase has a share for each thread. A thread claims its own share
and then any that is still free, and moves on once all are done. So it never waits for a thread that
has not started, or that the system has put to sleep between shares.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from dualfit_torch.fast.codegen import POINTER, SIGNATURE, entry, loop
from dualfit_torch.fast.vectors import INTEGER, WORD, intrinsic

_PATIENCE = 1000  # looks for work, after which a thread offers its core to any that needs one
_FLUSH_TO_ZERO = 0x8040  # in x86's control register: for results, and for operands


def define(module: Any, name: str, is_x86: bool, spacing: int) -> None:
    """Add the driver. It takes what `schedule.Bound.run` passes.

    The counters lie `spacing` apart: first the shares that are done, then each share's next phase.
    """
    signature = ir.FunctionType(ir.VoidType(), [POINTER] * 3 + [INTEGER] * 6)
    function = ir.Function(module, signature, name)
    calls, edges, counters, phases, first_step, steps, thread, threads, give_way = function.args
    b = ir.IRBuilder(function.append_basic_block())
    one, idle = INTEGER(1), b.alloca(INTEGER)
    b.store(INTEGER(0), idle)

    with _flushing(b) if is_x86 else contextlib.nullcontext():
        look, work, finish = (b.append_basic_block() for _ in range(3))
        b.branch(look)
        b.position_at_end(look)
        phase = b.udiv(b.load_atomic(counters, "acquire", 8, typ=INTEGER), threads)
        b.cbranch(b.icmp_signed("<", phase, b.mul(phases, steps)), work, finish)

        b.position_at_end(work)
        with loop(b, thread, b.add(thread, threads)) as turn:
            share = b.urem(turn, threads)
            claim = entry(b, counters, b.mul(b.add(share, one), INTEGER(spacing)))
            is_free = b.icmp_signed("==", b.load_atomic(claim, "monotonic", 8, typ=INTEGER), phase)
            with b.if_then(is_free):
                claimed = b.cmpxchg(claim, phase, b.add(phase, one), "monotonic")
                with b.if_then(b.extract_value(claimed, 1)):
                    step, own = b.add(first_step, b.udiv(phase, phases)), b.urem(phase, phases)
                    ends = [b.load(entry(b, edges, n), typ=INTEGER) for n in (own, b.add(own, one))]
                    with loop(b, *ends) as row:
                        _call(b, entry(b, calls, b.mul(row, INTEGER(3))), step, share, threads)
                    b.atomic_rmw("add", counters, one, "release")
                    b.store(INTEGER(0), idle)
        b.store(looks := b.add(b.load(idle), one), idle)
        with b.if_then(b.icmp_signed(">", looks, INTEGER(_PATIENCE))):
            b.call(b.inttoptr(give_way, ir.PointerType(ir.FunctionType(WORD, []))), [])
        b.branch(look)
        b.position_at_end(finish)
    b.ret_void()


def _call(b: Any, row: Any, step: Any, share: Any, threads: Any) -> None:
    """Make a row's call. A row has a function, its places, and whether threads share it."""
    function, places, is_shared = (b.load(entry(b, row, n), typ=INTEGER) for n in range(3))
    shares = b.select(b.icmp_signed("!=", is_shared, INTEGER(0)), threads, INTEGER(1))
    with b.if_then(b.icmp_signed("<", share, shares)):
        callee = b.inttoptr(function, ir.PointerType(SIGNATURE))
        b.call(callee, [b.inttoptr(places, POINTER), step, share, shares])


@contextlib.contextmanager
def _flushing(b: Any) -> Iterator[None]:
    """Take numbers below 1e-38 for zero, as TensorFlow does.

    An idle unit's momentum fades to those, and on some processors each costs a hundred cycles.
    """
    found, wanted = b.alloca(WORD), b.alloca(WORD)
    intrinsic(b, "llvm.x86.sse.stmxcsr", ir.VoidType(), found)
    b.store(b.or_(b.load(found), WORD(_FLUSH_TO_ZERO)), wanted)
    intrinsic(b, "llvm.x86.sse.ldmxcsr", ir.VoidType(), wanted)
    yield
    intrinsic(b, "llvm.x86.sse.ldmxcsr", ir.VoidType(), found)
