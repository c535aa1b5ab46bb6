"""The traces that `torch.profiler` exports: which of their events are the program's matrix products."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from gemmtune.formats.readers.counts import FileCounter
from gemmtune.formats.readers.json_stream import BrokenJson, stream_items
from gemmtune.formats.readers.parsed import Parsed, ParsedGemm, Reading, UntunableGemm
from gemmtune.formats.readers.profiler_arguments import LayoutClues, arguments_of, shown_shapes
from gemmtune.formats.readers.profiler_operators import LEVELS, read_call, untunable_call
from gemmtune.units import counted

_CAPTURE = "torch.profiler.profile(record_shapes=True)"
_EVENTS = re.compile(r'"traceEvents"\s*:\s*\[')
_BARE_EVENTS = re.compile(r'\s*\[\s*\{[^\[\]]{0,1000}?"ph"\s*:\s*"\w"')
_ROCM = re.compile(r'"(?:hip_runtime_version|roctracer_version)"|"name": ?"AMD ')
_TF32_KERNEL = re.compile(r"tf32|tensorop_s1688gemm_\d|Cijk_\w{9}_S_MX_")
_GRAPH_LAUNCHES = ("cudaGraphLaunch", "hipGraphLaunch")
# Before PyTorch 1.11 the category was `Operator`, and before 1.8 there was none.
_HOST_CATEGORIES = ("cpu_op", "Operator", "user_annotation", None)
# Levels below and above those of the operators: any product inside these counts instead, or none does.
_OUTER, _COMPILING = -1, max(LEVELS.values()) + 1

# These keep the memory flat.
_MAX_THREADS, _MAX_WAITING_CALLS, _MAX_F32_IDS = 64, 256, 100_000


class _Call(NamedTuple):
    number: int
    name: str
    thread: str
    start_us: Decimal | int
    end_us: Decimal | int
    level: int
    parsed: Parsed | None

    def contains(self, other: "_Call") -> bool:
        is_longer = self.end_us - self.start_us > other.end_us - other.start_us
        return is_longer and self.start_us <= other.start_us < self.end_us and other.end_us <= self.end_us

    def hides(self, other: "_Call") -> bool:
        return self.contains(other) and (self.level > other.level or self.level == _COMPILING)


def is_trace(head: str) -> bool:
    return bool(_EVENTS.search(head) if head.lstrip().startswith("{") else _BARE_EVENTS.match(head))


def read_trace(head: str, rest: Iterable[str], counter: FileCounter) -> None:
    events = _Events(counter.reading, is_rocm=bool(_ROCM.search(head)))
    member = "traceEvents" if head.lstrip().startswith("{") else None
    # Whether these ran as TF32 shows in their kernels, which come later in the file.
    in_f32: Counter[ParsedGemm] = Counter()
    for call in _own_calls(events.calls(stream_items(chain([head], rest), member))):
        if isinstance(call.parsed, ParsedGemm) and call.parsed.problem.a_type == "f32":
            in_f32[call.parsed] += 1
            counter.check_limit(len(in_f32))
        elif call.parsed:
            counter.add([call.parsed], f"event {call.number}", call.name)
    for gemm, calls in in_f32.items():
        problem = gemm.problem.replace(compute_type="tf32") if events.uses_tf32 else gemm.problem
        counter.add([replace(gemm, problem=problem)], "", "", times=calls)


class _Events:
    """Picks the calls out of a trace, and notes what the other events say about them."""

    def __init__(self, reading: Reading, *, is_rocm: bool) -> None:
        self.uses_tf32 = False
        self._reading = reading
        self._clues = LayoutClues()
        self._f32_ids: set[str] = set()
        self._has_convolutions = False
        self._read = lru_cache(maxsize=4096)(lambda name, inputs: read_call(name, inputs, is_rocm=is_rocm))

    def calls(self, events: Iterable[Any]) -> Iterator[_Call]:
        number, has_products = 0, False
        try:
            for number, event in enumerate(events, start=1):
                if isinstance(event, dict) and (call := self._call_in(event, number)):
                    has_products = True
                    yield call
        except BrokenJson as error:
            self._reading.note(
                f"the trace is cut short or damaged ({error}) after {counted(number, 'event')}; "
                "the rest is not read"
            )
            return
        if not has_products:
            self._reading.note(
                "this profiler trace shows no call of PyTorch's matrix products; "
                f"capture one with {_CAPTURE}, and keep the CPU among its activities"
            )

    def _call_in(self, event: dict[str, Any], number: int) -> _Call | None:
        name, category, details = event.get("name"), event.get("cat"), event.get("args")
        if not isinstance(name, str):
            return None
        details = details if isinstance(details, dict) else {}
        if category not in _HOST_CATEGORIES:
            if category in ("kernel", "Kernel"):
                self._see_kernel(name, details)
            elif name.startswith(_GRAPH_LAUNCHES):
                self._reading.note(
                    "it replays GPU graphs, whose products a trace does not show; "
                    "profile without graphs, or use gemmtune run --record"
                )
            return None
        if event.get("ph", "X") != "X":
            return None
        thread, start_us = f"{event.get('pid')} {event.get('tid')}"[:100], _time_us(event.get("ts"))
        end_us = start_us + _time_us(event.get("dur"))
        if "Input Strides" not in details:
            self._clues.see(name, thread, start_us, end_us, details)
        if name in LEVELS:
            return _Call(number, name, thread, start_us, end_us, LEVELS[name], self._product(name, details))
        if gemm := untunable_call(name, details):
            self._has_convolutions |= name in ("aten::convolution", "aten::_cudnn_rnn")
            return _Call(number, name, thread, start_us, end_us, _OUTER, gemm)
        # The compiler calls the operators too, on tensors that hold no data.
        if name.endswith("(dynamo_timed)") and "compile" in name:
            return _Call(number, "", thread, start_us, end_us, _COMPILING, None)
        return None

    def _product(self, name: str, details: dict[str, Any]) -> Parsed:
        if not shown_shapes(details):
            self._reading.note(f"this profiler trace has products without shapes; capture it with {_CAPTURE}")
            return UntunableGemm("products whose shapes were not recorded")
        parsed: Parsed = self._read(name, arguments_of(name, details, self._clues, self._reading))
        is_f32 = isinstance(parsed, ParsedGemm) and parsed.problem.a_type == "f32"
        if is_f32 and len(self._f32_ids) < _MAX_F32_IDS:
            self._f32_ids.add(_link(details) or "unlinked")
        return parsed

    def _see_kernel(self, name: str, details: dict[str, Any]) -> None:
        # By default only convolutions use TF32, so beside them only a product's own kernel tells.
        may_be_product = not self._has_convolutions or _link(details) in self._f32_ids
        if self._f32_ids and may_be_product and _TF32_KERNEL.search(name):
            self.uses_tf32 = True
            self._reading.note("its kernels show that TF32 was allowed, so f32 products are read as TF32")


def _time_us(value: object) -> Decimal | int:
    return value if isinstance(value, int | Decimal) and 0 < value < 2**64 else 0


def _link(details: dict[str, Any]) -> str:
    """What an operator and its kernels have in common."""
    return str(details.get("External id") or details.get("external id") or "")[:20]


def _own_calls(calls: Iterable[_Call]) -> Iterator[_Call]:
    """Of calls that lie inside one another, the ones that a recording would count.

    PyTorch builds some products from simpler ones, such as a grouped one from `mm`; there the outer counts.
    Under autocast or with a tensor subclass, the call is made again with the operands that really run;
    there the inner counts. Older traces list the inner call first, so each call waits for later ones.
    """
    waiting: defaultdict[str, deque[_Call]] = defaultdict(deque)
    for call in calls:
        if call.thread not in waiting and len(waiting) == _MAX_THREADS:
            yield from waiting.pop(next(iter(waiting)))
        earlier = waiting[call.thread]
        if earlier and earlier[-1].hides(call):
            continue
        if earlier and earlier[-1].contains(call):
            earlier.pop()
        while earlier and call.hides(earlier[-1]):
            earlier.pop()
        if not (earlier and call.contains(earlier[-1])):
            earlier.append(call)
        if len(earlier) > _MAX_WAITING_CALLS:
            yield earlier.popleft()
    for earlier in waiting.values():
        yield from earlier
