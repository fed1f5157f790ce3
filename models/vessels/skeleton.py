"""The skeleton of a mask, as a graph of branches between tips and junctions."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from models.dermoscopy.image_ops import Floats, Mask
from models.vessels.thinning import thin_mask

Pixel = tuple[int, int]
Adjacency = dict[Pixel, list[Pixel]]

_SMOOTHING_WINDOW_PX = 5
"""Moving average along a branch. Without it, pixel steps add up to 8% to the length."""


@dataclass(frozen=True)
class Branch:
    """A path of (row, column) pixels between two nodes of the skeleton."""

    pixels: list[Pixel]
    tips: list[Pixel]
    """Those of its two ends that meet no other branch."""

    @cached_property
    def length_px(self) -> float:
        """The arc length of the smoothed path."""
        points = [complex(*pixel) for pixel in self.pixels]
        sums = [0, *accumulate(points)]
        inner = [
            (b - a) / _SMOOTHING_WINDOW_PX
            for a, b in zip(sums, sums[_SMOOTHING_WINDOW_PX:], strict=False)
        ]
        return sum(abs(b - a) for a, b in pairwise([points[0], *inner, points[-1]]))

    @property
    def chord_px(self) -> float:
        """The distance between the ends."""
        return math.dist(*self.ends)

    @property
    def ends(self) -> tuple[Pixel, Pixel]:
        """The first and last pixel."""
        return self.pixels[0], self.pixels[-1]

    def compute_tip_extension_px(self, radius_px: Floats) -> float:
        """Return the summed distance from each tip to the mask's edge, along the branch."""
        total = 0.0
        for path in (self.pixels, self.pixels[::-1]):
            (row, column), previous = path[0], path[min(2 * _SMOOTHING_WINDOW_PX, len(path) - 1)]
            if path[0] in self.tips and (span := math.dist(path[0], previous)):
                row_step, column_step = (row - previous[0]) / span, (column - previous[1]) / span
                distance = 0.25
                while radius_px[
                    round(row + distance * row_step), round(column + distance * column_step)
                ]:
                    distance += 0.5
                total += max(distance - 0.25, float(radius_px[path[0]]) - 0.5)
        return total


def extract_branches(mask: Mask, radius_px: Floats) -> list[Branch]:
    """Return the branches of `mask` without short spurs. `radius_px` is its distance transform."""
    adjacency = _build_adjacency(thin_mask(mask))
    for branch in _trace_branches(adjacency):
        if len(branch.tips) == 1:
            spur = branch.pixels if branch.tips[0] == branch.pixels[-1] else branch.pixels[::-1]
            junction = spur[0]
            if len(adjacency[junction]) > 2 and branch.length_px < 1.5 * radius_px[junction] + 2:
                adjacency[junction].remove(spur[1])
                for pixel in spur[1:]:
                    del adjacency[pixel]
    return _trace_branches(adjacency)


def find_junctions(branches: list[Branch], radius_px: Floats) -> list[Pixel]:
    """Return the pixels where three or more branches meet, merged within one vessel width."""
    junctions = DisjointSet(end for branch in branches for end in branch.ends)
    branch_ends = []
    for branch in branches:
        first, last = branch.ends
        if branch.tips or branch.length_px > radius_px[first] + radius_px[last]:
            branch_ends += [first, last]
        else:
            junctions.merge(first, last)
    degrees = Counter(junctions[end] for end in branch_ends)
    return [pixel for pixel, degree in degrees.items() if degree > 2]


def _build_adjacency(skeleton: Mask) -> Adjacency:
    """Map each pixel to its neighbours, omitting diagonals that a 4-connected path joins."""
    rows, columns = np.divmod(np.flatnonzero(skeleton), skeleton.shape[1])
    pixels = list(zip(rows.tolist(), columns.tolist(), strict=True))
    adjacency: Adjacency = {pixel: [] for pixel in pixels}
    indices = np.zeros(skeleton.shape, np.int32)
    indices[rows, columns] = np.arange(len(pixels))
    for row_step, column_step in ((0, 1), (1, 0), (1, -1), (1, 1)):
        joined = skeleton[rows + row_step, columns + column_step]
        if row_step and column_step:
            joined &= ~(skeleton[rows + row_step, columns] | skeleton[rows, columns + column_step])
        neighbours = indices[rows[joined] + row_step, columns[joined] + column_step]
        for one, other in zip(np.flatnonzero(joined).tolist(), neighbours.tolist(), strict=True):
            adjacency[pixels[one]].append(pixels[other])
            adjacency[pixels[other]].append(pixels[one])
    return adjacency


def _trace_branches(adjacency: Adjacency) -> list[Branch]:
    nodes = [pixel for pixel, neighbours in adjacency.items() if len(neighbours) != 2]
    branches = [Branch([pixel], [pixel, pixel]) for pixel in nodes if not adjacency[pixel]]
    unvisited, visited_edges = set(adjacency), set()

    def trace_branch(start: Pixel, step: Pixel) -> None:
        path = [start, step]
        while len(neighbours := adjacency[step]) == 2 and step != start:
            step = neighbours[neighbours[0] == path[-2]]
            path.append(step)
        visited_edges.add((step, path[-2]))
        unvisited.difference_update(path)
        branches.append(Branch(path, [end for end in (start, step) if len(adjacency[end]) == 1]))

    for start in nodes:
        for step in adjacency[start]:
            if (start, step) not in visited_edges:
                trace_branch(start, step)
    for start in sorted(unvisited):  # closed rings
        if start in unvisited and adjacency[start]:
            trace_branch(start, adjacency[start][0])
    return branches
