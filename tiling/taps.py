"""Plans how a GPU spreads the taps of a large pooling window over lanes and programs."""

from math import prod
from typing import TYPE_CHECKING

from .profile import Profile

if TYPE_CHECKING:
    from .pooling import PoolProblem

WARP_LANES = 32
PLACE_BYTES = 4
_LARGE_WINDOW_TAPS = 64


def side_by_side(problem: "PoolProblem", profile: Profile, cores: int) -> int:
    """The lanes that share a window, where they would otherwise idle or read far apart."""
    taps, itemsize = _most_taps(problem), problem.itemsize
    if problem.backward or not profile.power_of_two or taps < _LARGE_WINDOW_TAPS:
        return 1
    lanes = profile.scratch_bytes // (itemsize + max(problem.index_itemsize, PLACE_BYTES))
    wanted = lanes * profile.tiles_for(cores) // prod(problem.output_shape)
    row = problem.windows[-1]
    if problem.channels == 1 and (row.outputs == 1 or row.stride * itemsize >= WARP_LANES):
        wanted = max(wanted, WARP_LANES)
    room = lanes // min(problem.channels, WARP_LANES)
    return 1 << max(1, min(wanted, taps, room)).bit_length() - 1


def groups(problem: "PoolProblem", profile: Profile, cores: int, tiles: int) -> int:
    """The programs that share a tile, where the tiles are too few to fill the device."""
    lanes = side_by_side(problem, profile, cores)
    if lanes == 1:
        return 1
    return max(1, min(_most_taps(problem) // lanes, profile.tiles_for(cores) // tiles))


def _most_taps(problem: "PoolProblem") -> int:
    return prod(window.most_taps for window in problem.windows)
