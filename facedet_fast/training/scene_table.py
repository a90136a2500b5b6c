"""A working set's scenes as arrays, so that compiled loops read them without Python's lock."""

from typing import NamedTuple

import numba
import numpy as np
from numba.typed import List

from facedet_fast.compiling import cached_njit
from facedet_fast.training.scenes import octave_for
from facedet_fast.training.warp import warp
from facedet_fast.training.working_set import WorkingSet

_NO_PIXELS = np.zeros((0, 0, 3), np.uint8)


class SceneTable(NamedTuple):
    """Each scene has a span of `faces` and one of `octaves`, from its start to the next one's."""

    sizes: np.ndarray  # [scenes,2]: width and height
    faces: np.ndarray  # a table as in faces.py
    face_starts: np.ndarray
    octaves: List  # empty pictures for a scene that is not in memory
    octave_starts: np.ndarray
    first_levels: np.ndarray  # how often a scene's first octave has been halved
    is_loaded: np.ndarray


def scene_table(working_set: WorkingSet) -> SceneTable:
    """Return the table of the scenes that are in memory now."""
    scenes = working_set.scenes
    octave_starts = np.cumsum([0, *(scene.octave_count for scene in scenes)])
    table = SceneTable(
        sizes=np.array([scene.size for scene in scenes], float),
        faces=np.concatenate([scene.faces for scene in scenes]),
        face_starts=np.cumsum([0, *(len(scene.faces) for scene in scenes)]),
        octaves=_repeated(_NO_PIXELS, octave_starts[-1]),
        octave_starts=octave_starts,
        first_levels=np.array([scene.first_level for scene in scenes]),
        is_loaded=np.zeros(len(scenes), bool),
    )
    refresh_octaves(table, working_set)
    return table


def refresh_octaves(table: SceneTable, working_set: WorkingSet) -> None:
    """Take in a move of the working set. Nothing may be drawing from the table meanwhile."""
    for nth in np.flatnonzero(table.is_loaded != working_set.resident):
        scene = working_set.scenes[nth]
        octaves = scene.octaves if working_set.resident[nth] else [_NO_PIXELS] * scene.octave_count
        for index, octave in enumerate(octaves, int(table.octave_starts[nth])):
            _put(table.octaves, index, octave)
    table.is_loaded[:] = working_set.resident


@numba.njit
def faces_of(table: SceneTable, scene: int) -> np.ndarray:
    """Return that scene's rows of the table of faces."""
    return table.faces[table.face_starts[scene] : table.face_starts[scene + 1]]


@numba.njit
def render(
    table: SceneTable,
    scene: int,
    out: np.ndarray,
    affine: np.ndarray,
    blur_octaves: float,
    colour: np.ndarray,
    noise: np.ndarray,
    noise_strength: float,
) -> None:
    """As `Scene.render`."""
    first, end = table.octave_starts[scene], table.octave_starts[scene + 1]
    nth, scaled = octave_for(affine, blur_octaves, table.first_levels[scene], end - first)
    warp(out, table.octaves[first + nth], scaled, colour, noise, noise_strength)


# The list's own methods would be compiled again in every process.
@cached_njit()
def _repeated(octave: np.ndarray, count: int) -> List:
    octaves = List()
    for _ in range(count):
        octaves.append(octave)
    return octaves


@cached_njit()
def _put(octaves: List, index: int, octave: np.ndarray) -> None:
    octaves[index] = octave
