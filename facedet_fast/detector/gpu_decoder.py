"""Threshold, decoding, NMS and the vote on a GPU, for one shape of batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from facedet_fast import _core
from facedet_fast.detections import Detections
from facedet_fast.detector import head
from facedet_fast.detector.model import SingleStageModel
from facedet_fast.graph.gpu import Workspace
from facedet_fast.kernels import faces


class GpuDecoder:
    """Call `clear` and `launch`, which a CUDA graph can hold; wait for the stream; then `read`.

    The kernels write the faces straight into pinned memory, so nothing else crosses to the host.

    Args:
        flat: the buffer of which `heads` [B,rows,columns,channels] are views.
        geometry: of each of `heads`.
        size: the image's width and height.
    """

    def __init__(
        self,
        model: SingleStageModel,
        flat: Tensor,
        heads: Sequence[Tensor],
        geometry: Sequence[_core.HeadGeometry],
        size: tuple[int, int],
        threshold: float,
        workspace: Workspace,
    ) -> None:
        self._threshold, self._names = threshold, head.Decoder(model.outputs, model.calibration)
        layouts = [_cells_of(*one, flat) for one in zip(heads, geometry, strict=True)]
        images, channels = heads[0].shape[0], heads[0].shape[3]
        cells = sum(layout.rows * layout.columns for layout in layouts)
        most_faces, take = min(cells, faces.MOST_CANDIDATES), workspace.take
        self._found = found = faces.Candidates(
            take("candidate counts", (images,), torch.int32),
            take("keys", (images, cells), torch.int64),
            take("boxes", (images, cells, 4), torch.float32),
            take("places", (images, cells, 4), torch.float32),
            take("extras", (images, cells, channels), torch.float32),
        )
        leaders = faces.Leaders(
            take("leaders", (images, most_faces), torch.int64),
            take("leader counts", (images,), torch.int64),
        )
        tallies = take("tallies", (images,), torch.int32, on_host=True)
        rows = take("faces", (images * most_faces, channels), torch.float32, on_host=True)
        self._tallies, self._rows = tallies.numpy(), rows.numpy()
        decodings = head.decodings_of(model.outputs).items()
        self.clear = faces.bind_clear(found)
        self._launches = (
            faces.bind_collect(
                *(found, flat, torch.from_numpy(faces.block_table(layouts)).to(flat.device)),
                size=size,
                lowest_logit=model.calibration.lowest_voting_logit(threshold),
                calibration=model.calibration,
                x_channels=[nth for nth, kind in decodings if kind == _core.Decoding.BOX_X],
                y_channels=[nth for nth, kind in decodings if kind == _core.Decoding.BOX_Y],
            ),
            faces.bind_lead(leaders, tallies, found, threshold, head.SAME_FACE_IOU),
            faces.bind_vote(rows, found, leaders, head.VOTING_IOU, head.VOTER_SHARE),
        )

    def launch(self) -> None:
        for launch in self._launches:
            launch()

    def read(self) -> tuple[Detections, list[int]]:
        """Return the faces of one image after another, in memory of their own, and their counts."""
        counts, rows = self._tallies.tolist(), self._rows
        if min(counts) < 0:
            counts, rows = self._decode_crowd()
        rows = rows[: sum(counts)]
        columns = rows[:, :4], rows[:, 4], rows[:, head.BASIC_CHANNELS :]
        return self._names.detections(*[part.copy() for part in columns]), counts

    def _decode_crowd(self) -> tuple[list[int], np.ndarray]:
        found = self._found
        leaders = faces.crowded_leaders(found, self._threshold, head.SAME_FACE_IOU)
        counts = leaders.counts.tolist()
        rows = found.extras.new_empty((max(sum(counts), 1), found.extras.shape[2]))
        faces.bind_vote(rows, found, leaders, head.VOTING_IOU, head.VOTER_SHARE)()
        return counts, rows.cpu().numpy()


def _cells_of(cells: Tensor, geometry: _core.HeadGeometry, flat: Tensor) -> faces.HeadCells:
    return faces.HeadCells(
        offset=int(cells.storage_offset() - flat.storage_offset()),
        rows=cells.shape[1],
        columns=cells.shape[2],
        stride=geometry.stride,
        centre=geometry.centre,
        unit_side=head.BOX_STRIDES * geometry.stride,
        lowest=geometry.lowest,
        highest=geometry.highest,
    )
