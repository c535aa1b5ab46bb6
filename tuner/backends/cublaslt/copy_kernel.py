"""Copying blocks of any alignment in one launch. The driver assembles the kernel, so it needs no compiler.

The driver's own 2-D copy takes one call for each block, and cannot pad. Here each thread writes 16 aligned
bytes of a destination line, which it shifts together from aligned words of the source.
"""

import ctypes
import math
import struct
from collections.abc import Sequence
from functools import cache

from gemmtune.tuner.backends.protocols import MOST_COPIER_BLOCKS, Block, GpuRuntime, LaunchShape

ENTRY = "gemmtune_copy"
# The destination, the source and their pitches. Then the bytes of a line and the lines, as read; the bytes
# of a line as written; the threads for a line and in all; the first and the end of its thread blocks; and
# the place in _ROUNDINGS of the type that it rounds to.
JOB = struct.Struct("<4Q8I")
_ROUNDINGS = (None, "f16", "bf16")
_ADDRESSES = struct.Struct("<2Q")
_THREADS, _BYTES_PER_THREAD = 256, 16
FIRST_TO_ROUND, _FIRST_WITH_EARLY_STARTS = 80, 90  # compute capabilities

_SOURCE = """
.version 7.8
.target sm_{capability}
.address_size 64

.visible .entry {entry}(.param .align 8 .b8 jobs[{jobs_bytes}])
{{
    .reg .pred %p, %is_f16;
    .reg .b16 %half;
    .reg .b32 %block, %first, %end, %thread, %threads, %across, %line, %lines, %at, %read, %written;
    .reg .b32 %t, %shift, %w<16>;
    .reg .b64 %job, %to, %from, %pitch, %wide;

    mov.u32 %block, %ctaid.x;
    mov.u64 %job, jobs;
FIND_JOB:
    ld.param.u32 %end, [%job+56];
    setp.ge.u32 %p, %block, %end;
    @%p add.u64 %job, %job, {job_bytes};
    @%p bra FIND_JOB;

    ld.param.u32 %read, [%job+32];
    ld.param.u32 %lines, [%job+36];
    ld.param.u32 %written, [%job+40];
    ld.param.u32 %across, [%job+44];
    ld.param.u32 %threads, [%job+48];
    ld.param.u32 %first, [%job+52];
    sub.u32 %block, %block, %first;
    mov.u32 %t, %tid.x;
    mad.lo.u32 %thread, %block, {threads}, %t;
    div.u32 %line, %thread, %across;
    setp.ge.u32 %p, %line, %lines;
    @%p mov.u32 %read, 0;

    cvt.u64.u32 %wide, %line;
    ld.param.u64 %to, [%job];
    ld.param.u64 %pitch, [%job+16];
    mad.lo.u64 %to, %wide, %pitch, %to;
    ld.param.u64 %from, [%job+8];
    ld.param.u64 %pitch, [%job+24];
    mad.lo.u64 %from, %wide, %pitch, %from;

    // Where in the line this thread's bytes begin. That is negative if the line begins among them.
    mul.lo.u32 %t, %line, %across;
    sub.u32 %at, %thread, %t;
    shl.b32 %at, %at, 4;
    cvt.u32.u64 %t, %to;
    and.b32 %t, %t, 15;
    sub.s32 %at, %at, %t;
    cvt.s64.s32 %wide, %at;
    add.s64 %to, %to, %wide;
    add.s64 %from, %from, %wide;

    {wait_for_the_kernel_before}
    setp.ge.u32 %p, %thread, %threads;
    @%p ret;
    ld.param.u32 %t, [%job+60];
    setp.ne.u32 %p, %t, 0;
    @%p bra ROUNDING;
    add.s32 %t, %at, 16;
    setp.gt.s32 %p, %t, %read;
    setp.lt.or.s32 %p, %at, 0, %p;
    @%p bra BYTE_BY_BYTE;

    cvt.u32.u64 %shift, %from;
    and.b32 %shift, %shift, 3;
    shl.b32 %shift, %shift, 3;
    and.b64 %from, %from, -4;
    ld.global.b32 %w0, [%from];
    ld.global.b32 %w1, [%from+4];
    ld.global.b32 %w2, [%from+8];
    ld.global.b32 %w3, [%from+12];
    mov.b32 %w4, 0;
    setp.ne.u32 %p, %shift, 0;
    @%p ld.global.b32 %w4, [%from+16];
    shf.r.wrap.b32 %w0, %w0, %w1, %shift;
    shf.r.wrap.b32 %w1, %w1, %w2, %shift;
    shf.r.wrap.b32 %w2, %w2, %w3, %shift;
    shf.r.wrap.b32 %w3, %w3, %w4, %shift;
    st.global.v4.b32 [%to], {{%w0, %w1, %w2, %w3}};
    ret;

BYTE_BY_BYTE:  // compared without sign, a place before the line is beyond it
    {read_bytes}
    {write_bytes}
    ret;

ROUNDING:  // a source element is twice as wide, and so twice as far into its line
    setp.eq.u32 %is_f16, %t, 1;
    add.s64 %from, %from, %wide;
    {read_floats}
    {write_halves}
    ret;
}}
"""
_READ_BYTE = """
    add.s32 %t, %at, {0};
    setp.lt.u32 %p, %t, %read;
    mov.b32 %w{0}, 0;
    @%p ld.global.u8 %w{0}, [%from+{0}];"""
_WRITE_BYTE = """
    add.s32 %t, %at, {0};
    setp.lt.u32 %p, %t, %written;
    @%p st.global.u8 [%to+{0}], %w{0};"""
_READ_FLOAT = """
    add.s32 %t, %at, {0};
    setp.lt.u32 %p, %t, %read;
    mov.b32 %w{0}, 0;
    @%p ld.global.b32 %w{0}, [%from+2*{0}];"""
_WRITE_HALF = """
    @%is_f16 cvt.rn.f16.f32 %half, %w{0};
    @!%is_f16 cvt.rn.bf16.f32 %half, %w{0};
    add.s32 %t, %at, {0};
    setp.lt.u32 %p, %t, %written;
    @%p st.global.b16 [%to+{0}], %half;"""


@cache
def source(capability: int, *, starts_early: bool) -> bytes:
    halves = range(0, _BYTES_PER_THREAD, 2) if capability >= FIRST_TO_ROUND else ()
    waiting = "griddepcontrol.wait;\n    griddepcontrol.launch_dependents;"
    return _SOURCE.format(
        entry=ENTRY,
        capability=min(capability, _FIRST_WITH_EARLY_STARTS),
        job_bytes=JOB.size,
        jobs_bytes=MOST_COPIER_BLOCKS * JOB.size,
        threads=_THREADS,
        wait_for_the_kernel_before=waiting if starts_early else "",
        read_bytes="".join(map(_READ_BYTE.format, range(_BYTES_PER_THREAD))),
        write_bytes="".join(map(_WRITE_BYTE.format, range(_BYTES_PER_THREAD))),
        read_floats="".join(map(_READ_FLOAT.format, halves)),
        write_halves="".join(map(_WRITE_HALF.format, halves)),
    ).encode()


class BlockCopier:
    """Each block's destination must be under 2 GiB, as the kernel counts in 32 bits."""

    def __init__(
        self, runtime: GpuRuntime, capability: int, blocks: Sequence[Block], *, starts_early: bool
    ) -> None:
        self._jobs = ctypes.create_string_buffer(MOST_COPIER_BLOCKS * JOB.size)
        self._parameters = ctypes.c_void_p(ctypes.addressof(self._jobs))
        end = 0
        for place, block in enumerate(blocks):
            # An unaligned line lies across one more run of 16 bytes.
            across = math.ceil((block.padded_line_bytes + _BYTES_PER_THREAD - 1) / _BYTES_PER_THREAD)
            threads = across * block.padded_lines
            first, end = end, end + math.ceil(threads / _THREADS)
            pitches = (block.to_pitch_bytes, block.source_pitch_bytes)
            sizes = (block.line_bytes, block.lines, block.padded_line_bytes)
            rest = (across, threads, first, end, _ROUNDINGS.index(block.rounds_to))
            JOB.pack_into(self._jobs, place * JOB.size, 0, 0, *pitches, *sizes, *rest)
        starts_early &= capability >= _FIRST_WITH_EARLY_STARTS
        function = runtime.load_function(source(capability, starts_early=starts_early), ENTRY, 0)
        shape = LaunchShape((end, 1, 1), _THREADS, starts_early=starts_early)
        self._launch = runtime.launcher(function, shape, ctypes.addressof(self._parameters))

    def __call__(self, addresses: Sequence[tuple[int, int]], stream: int) -> None:
        for place, pair in enumerate(addresses):
            _ADDRESSES.pack_into(self._jobs, place * JOB.size, *pair)
        self._launch(stream)
