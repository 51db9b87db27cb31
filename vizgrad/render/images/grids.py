"""How a storage's elements map to the cells of a small grid."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from vizgrad.render.cells.memory import Region, footprint
from vizgrad.trace.events import Shape

_MOST_EXACT = 2**22  # elements; a larger storage is cut along its length only


def element_indices(region: Region) -> list[int]:
    """Where in the storage each element lies, in row-major order."""
    indices = [region.offset]
    for size, stride in zip(region.shape, region.strides, strict=True):
        indices = [start + n * stride for start in indices for n in range(size)]
    return indices


@dataclass(frozen=True)
class Grid:
    size: int
    line: int  # elements in a row, before any are merged
    rows: int
    columns: int

    @classmethod
    def fitting(cls, size: int, first: Region | None, most_rows: int, most_columns: int) -> Grid:
        """Rows are those of the first tensor on the storage, so that a matrix looks like one."""
        dims = zip(first.shape, first.strides, strict=True) if first else ()
        strides = [s for n, s in dims if n > 1 and 1 < s < size and size % s == 0]
        line = min(strides) if strides else max(size, 1)
        if not strides and most_columns < size <= most_rows * most_columns:
            line = most_columns
        return cls(size, line, max(1, min(-(-size // line), most_rows)), min(line, most_columns))

    @property
    def is_exact(self) -> bool:
        """Whether each cell is one element."""
        return self.line == self.columns and self.size <= self.rows * self.columns

    def covered(self, region: Region) -> frozenset[int]:
        if self.is_exact:
            return footprint(region, self.size, self.size)
        if self.size > _MOST_EXACT:
            return footprint(region, self.size, self.rows * self.columns)
        return _merged(self, region.shape, region.strides, region.offset)


@lru_cache(maxsize=256)
def _merged(grid: Grid, shape: Shape, strides: Shape, offset: int) -> frozenset[int]:
    if 0 in shape:
        return frozenset()
    mask = np.zeros((-(-grid.size // grid.line), grid.line), bool)
    shape = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    try:
        np.ndarray(shape, bool, mask, offset, strides)[...] = True
    except (TypeError, ValueError):  # a view as another dtype may reach past the elements
        mask[...] = True
    for axis, cells in enumerate((grid.rows, grid.columns)):
        mask = np.logical_or.reduceat(mask, np.arange(cells) * mask.shape[axis] // cells, axis)
    return frozenset(np.flatnonzero(mask).tolist())
