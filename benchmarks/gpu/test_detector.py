"""The detector from call to faces, beside its module under torch.compile with torchvision's NMS.

Both work in float16, and give tensors on the GPU for tensors and arrays for arrays. The peer has
its decoding and its refiner compiled too, cuts crops with `roi_align`, makes each NMS call for a
whole batch, and is spared the vote.
"""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import batched_nms, box_iou, nms, roi_align

from facedet_fast import Detector
from facedet_fast.detector import devices
from facedet_fast.detector.head import SAME_FACE_IOU
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.pyramid import pyramid_for
from facedet_fast.detector.reference import blend, decode_cells
from facedet_fast.reference.regions import regions_around
from facedet_fast.reports.sample import sample_photograph

MODES = {"torch.compile": "default", "torch.compile with CUDA graphs": "reduce-overhead"}
TARGETS = dict.fromkeys(MODES, 2)
# Images, their size, and the faces across and down each.
CASES = {
    "1": (1, (640, 480), (2, 1)),
    "32": (32, (640, 480), (2, 1)),
    "1080p": (1, (1920, 1080), (8, 4)),
}


def frames(count, size, faces):
    tile = sample_photograph().resize((size[0] // faces[0], size[1] // faces[1]))
    frame = np.tile(np.array(tile), (faces[1], faces[0], 1))
    return [np.roll(frame, nth, 1) for nth in range(count)]


def candidates_of(network, levels, geometry, threshold, pixels):
    """uint8 [B,3,H,W] -> every cell's box, score and landmarks, and whether it is a candidate."""
    size = pixels.shape[3], pixels.shape[2]
    pixels = pixels.to(torch.float16, memory_format=torch.channels_last)
    if levels[0].step != 1:  # a thumbnail is enlarged
        pixels = F.interpolate(pixels, levels[0][:2], mode="bilinear")
    heads = network(pixels)
    for level in levels[1:]:
        for window in (int(level.step), 1), (1, int(level.step)):  # rounded as the detector does
            pixels = (F.avg_pool2d(pixels, window) + 0.5).floor()
        heads += network(pixels)
    decoded = [
        decode_cells(network.model, head.permute(0, 2, 3, 1).float(), where, size)
        for head, where in zip(heads, geometry, strict=True)
    ]
    values, sound = (torch.cat([one[part] for one in decoded], 1) for part in (0, 2))
    return values, sound & (values[..., 4] > threshold)


def refined(network, size, values, regions, crops):
    (cells,) = network.refiner(crops)
    boxes, scores, extras = blend(network.model, values, regions, cells.flatten(1).float(), size)
    return torch.cat([boxes, scores[:, None], extras], 1)


def leaders(values, image, count):
    boxes, scores = values[:, :4], values[:, 4]
    if count == 1:
        return nms(boxes, scores, SAME_FACE_IOU)
    return batched_nms(boxes, scores, image, SAME_FACE_IOU)


def peer_faces(model, candidates, refine, staged, device, images):
    from_host = isinstance(images[0], np.ndarray)
    if from_host:
        torch.stack([torch.from_numpy(image) for image in images], out=staged)
        pixels = staged.to(device, non_blocking=True).permute(0, 3, 1, 2).contiguous()
    else:
        pixels = torch.stack(images) if len(images) > 1 else images[0][None]
    values, chosen = candidates(pixels)
    image, cell = chosen.nonzero(as_tuple=True)
    values = values[image, cell]
    kept = leaders(values, image, len(images))
    values, image = values[kept], image[kept]
    if len(values):
        regions = regions_around(values[:, :4], model.refiner.zoom).float()
        rois = torch.cat([image[:, None], regions], 1)
        crops = roi_align(pixels.float(), rois, model.refiner.side, sampling_ratio=1, aligned=True)
        values = refine(values, regions, crops.to(torch.float16, memory_format=torch.channels_last))
    kept = leaders(values, image, len(images))
    kept = kept[values[kept, 4] > model.threshold]
    if len(images) == 1:
        return [values[kept].cpu().numpy() if from_host else values[kept]]
    image, order = image[kept].sort(stable=True)
    faces, counts = values[kept[order]], np.bincount(image.cpu(), minlength=len(images))
    return (
        np.split(faces.cpu().numpy(), counts.cumsum()[:-1]) if from_host else faces.split([*counts])
    )


@functools.cache
def compiled_stages(implementation, size, count, device, dry_run):
    """`count` is only a key: each shape is compiled once, for both kinds of input."""
    torch.compiler.reset()
    network = load_network().to(device, torch.float16, memory_format=torch.channels_last)
    model = network.model
    options = {"backend": "eager"} if dry_run else {"mode": MODES[implementation]}
    compiled = torch.compile(candidates_of, dynamic=False, fullgraph=True, **options)
    levels, geometry = pyramid_for(model, size[1], size[0], 1.0)
    names = "stride", "centre", "lowest", "highest"  # Dynamo cannot read the compiled class
    plain = [SimpleNamespace(**{name: getattr(one, name) for name in names}) for one in geometry]
    lowest = model.candidate_threshold(model.threshold)
    refine = torch.compile(refined, dynamic=False, fullgraph=True, **options)
    return (
        model,
        functools.partial(compiled, network, levels, plain, lowest),
        functools.partial(refine, network, size),
    )


@pytest.mark.parametrize("source", ["CUDA tensors", "NumPy"])
@pytest.mark.parametrize("implementation", ["triton", *MODES])
@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
def test_detector(measure, shrink, device, monkeypatch, case, implementation, source):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    count, size, faces = shrink(CASES[case], (min(CASES[case][0], 2), (16, 16), (1, 1)))
    images = frames(count, size, faces)
    expected = Detector(precision="float32")(images[-1]).boxes
    if source != "NumPy":
        images = [torch.tensor(one).permute(2, 0, 1).contiguous().to(device) for one in images]

    if implementation == "triton":
        if device == "cpu":  # Triton's interpreter
            monkeypatch.setattr(devices, "checked_device", lambda _: torch.device(device))
            monkeypatch.setattr("facedet_fast.detector.gpu_refiner.CAPACITIES", (1,))
        call = functools.partial(Detector(device="cuda"), images if count > 1 else images[0])
        boxes, least_iou = (call()[-1] if count > 1 else call()).boxes, 0.98
    else:
        stages = compiled_stages(implementation, size, count, device, device == "cpu")
        staged = torch.empty(count, *size[::-1], 3, dtype=torch.uint8, pin_memory=device == "cuda")
        call = functools.partial(peer_faces, *stages, staged, device, images)
        boxes, least_iou = call()[-1][:, :4], 0.7
    assert len(boxes) == len(expected)
    overlaps = box_iou(torch.as_tensor(boxes).cpu(), torch.from_numpy(expected))
    assert (overlaps > least_iou).any(0).all()

    name = f"detector, {CASES[case][0]} x {'x'.join(map(str, CASES[case][1]))}, from {source}"
    targets = TARGETS if implementation == "triton" else None
    measure(name, implementation, call, calls=10, targets=targets)
