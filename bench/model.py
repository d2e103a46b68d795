"""What a benchmark row is made of, and how its samples become a result.

SPDX-License-Identifier: GPL-2.0-or-later
"""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tests.harness import Cluster

#: The figures of one run, by name.
Sample = dict[str, float]


@dataclass(frozen=True)
class Settings:
    engine: str
    quick: bool


@dataclass(frozen=True)
class Side:
    """One workload on one cluster. Rows that name equal sides share their runs."""

    label: str
    workload: Callable[[Cluster, Settings], Sample]
    cluster: Cluster

    def placed(self, settings: Settings) -> Cluster:
        return replace(self.cluster, engine=settings.engine)

    def run(self, settings: Settings) -> Sample:
        return self.workload(self.placed(settings), settings)


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    subject: Side
    baseline: Side
    #: The figure to compare; less is better. The others are shown beside it.
    figure: str
    #: The most that subject / baseline may be, if anything is promised.
    target: float | None = None


@dataclass(frozen=True)
class Spread:
    median: float
    least: float
    most: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(statistics.median(values), min(values), max(values))

    def __str__(self) -> str:
        digits = 0 if self.median >= 100 else 1 if self.median >= 10 else 2
        median, least, most = (
            f"{value:.{digits}f}" for value in (self.median, self.least, self.most)
        )
        return f"{median} ({least}-{most})"


@dataclass(frozen=True)
class Measured:
    label: str
    ran_on: str
    samples: list[Sample]
    figures: dict[str, Spread]

    @classmethod
    def of(cls, side: Side, settings: Settings, samples: list[Sample]) -> "Measured":
        figures = {name: Spread.of([s[name] for s in samples]) for name in samples[0]}
        return cls(side.label, side.placed(settings).describe(), samples, figures)


@dataclass(frozen=True)
class Result:
    name: str
    title: str
    figure: str
    subject: Measured
    baseline: Measured
    #: Taken within each round, so that the host's slow spells hit both sides.
    ratio: Spread
    target: float | None
    met: bool | None

    @classmethod
    def of(cls, row: Row, subject: Measured, baseline: Measured) -> "Result":
        pairs = zip(subject.samples, baseline.samples, strict=True)
        ratio = Spread.of([a[row.figure] / b[row.figure] for a, b in pairs])
        met = None if row.target is None else ratio.median <= row.target
        return cls(
            row.name, row.title, row.figure, subject, baseline, ratio, row.target, met
        )
