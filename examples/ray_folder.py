"""Map `Detector` over a folder with Ray Data: python ray_folder.py FOLDER [WORKERS]

It needs `pip install "ray[data]"`. On a cluster, every node must see the folder at the same path.
"""

import json
import sys
from pathlib import Path
from typing import Any

import ray

from facedet_fast import Detector, set_num_threads
from facedet_fast.images import find_images


class FindFaces:
    """Ray makes one for each worker, so the weights are packed once."""

    def __init__(self) -> None:
        set_num_threads(1)
        self.detector = Detector()

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        try:
            faces = self.detector(row["item"])
            result = {"boxes": faces.boxes.tolist(), "scores": faces.scores.tolist()}
        except (OSError, ValueError) as error:
            result = {"error": str(error)}
        return {"line": json.dumps({"path": row["item"], **result})}


if __name__ == "__main__":
    paths = [str(path) for path in find_images(Path(sys.argv[1]).resolve())]
    workers = ray.data.ActorPoolStrategy(size=int(sys.argv[2]) if sys.argv[2:] else 2)
    for row in ray.data.from_items(paths).map(FindFaces, compute=workers).iter_rows():
        print(row["line"])
