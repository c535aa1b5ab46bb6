"""Which stored results a command means."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from gemmtune.cli.options.common import LabelFilterOption, TargetOption
from gemmtune.model import ResultFilter
from gemmtune.model.queries import named_target, with_dtype_as_meant
from gemmtune.model.store import Store


@dataclass(frozen=True)
class ShapeFilterOptions:
    """What tells results of the same shape apart."""

    dtype: Annotated[str | None, Option("--dtype", metavar="TYPE", help="Only this input type.")] = None
    trans: Annotated[str | None, Option(metavar="NN|NT|TN|TT", help="Only these transposes.")] = None
    target: TargetOption = None

    def where(self, store: Store, **more: object) -> ResultFilter:
        target = named_target(store.targets, self.target)
        trans = self.trans and self.trans.upper()
        where = ResultFilter.model_validate(
            {"target": target and target.id, "dtype": self.dtype, "trans": trans, **more}
        )
        return with_dtype_as_meant(where, self.dtype, store.targets)


@dataclass(frozen=True, kw_only=True)
class FilterOptions:
    m: Annotated[int | None, Option("--m", "-m", metavar="SIZE", help="Only this m.")] = None
    n: Annotated[int | None, Option("--n", "-n", metavar="SIZE", help="Only this n (token count).")] = None
    k: Annotated[int | None, Option("--k", "-k", metavar="SIZE", help="Only this k.")] = None
    batch: Annotated[int | None, Option(metavar="SIZE", help="Only this batch count.")] = None
    within_shape: ShapeFilterOptions
    label: LabelFilterOption = None
    min_speedup: Annotated[float | None, Option(metavar="RATIO", help="Only speed-ups of at least this.")] = (
        None
    )
    faster: Annotated[
        bool | None,
        Option("--faster/--default", help="Only results that beat the default, or only the others."),
    ] = None
    verified: Annotated[
        bool | None, Option("--verified/--unverified", help="Only checked, or unchecked, results.")
    ] = None

    def where(self, store: Store, sort: str) -> ResultFilter:
        return self.within_shape.where(
            store,
            m=self.m,
            n=self.n,
            k=self.k,
            batch=self.batch,
            label=self.label,
            min_speedup=self.min_speedup,
            is_default=None if self.faster is None else not self.faster,
            verified=self.verified,
            sort=sort,
        )
