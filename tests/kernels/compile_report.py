"""Compiles every Triton kernel for a GPU that need not be present, and prints what came out.

    python tests/kernels/compile_report.py 90 [PREFIX]

The real launchers run on meta tensors, so Triton specializes each kernel as it would on the GPU.
One JSON line is printed for each kernel of each case whose name starts with PREFIX.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

os.environ["TRITON_INTERPRET"] = "0"
sys.path.insert(0, str(Path(__file__).parents[2]))

import torch
import triton
from triton.backends.compiler import GPUTarget

from facedet_fast.kernels import (
    columns,
    conv,
    conv_grad,
    faces,
    iou,
    launch,
    merge,
    nms,
    pixels,
    pool,
    regions,
    rotated,
)

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
U8 = torch.uint8


def meta(*shape, dtype=F32, last=False):
    tensor = torch.empty(shape, dtype=dtype, device="meta")
    return tensor.movedim(-3, -1).contiguous().movedim(-1, -3) if last else tensor


def run_nms(size, dtype=F32, score_dtype=F32, extras=False, metric="iou", fields=4):
    idxs = meta(1, size, dtype=torch.int64) if extras else None
    boxes, scores = meta(1, size, fields, dtype=dtype), meta(1, size, dtype=score_dtype)
    nms.padded_nms(boxes, scores, idxs, 0.5, 0.25 if extras else None, size, metric)


def run_iou(kind, *shape, dtype=F32):
    first, second = meta(1, shape[0], 4, dtype=dtype), meta(1, shape[-1], 4, dtype=dtype)
    iou.box_iou(meta(1, *shape, dtype=dtype), first, second, kind, len(shape) == 1, 1e-7)


def run_rotated(metric, *shape):
    first, second = meta(1, shape[0], 5, dtype=F64), meta(1, shape[-1], 5, dtype=F64)
    rotated.rotated_box_iou(meta(1, *shape), first, second, metric)


def run_merge(metric):
    indices = meta(1000, dtype=torch.int64)
    merge.first_leaders(meta(1000, 4), indices, indices, 0.5, metric)


def run_match(dtype):
    iou.match_boxes(meta(1000, 4, dtype=dtype), meta(10, 4, dtype=dtype))


def run_conv(images, inputs, outputs, side, taps, dtype, **options):
    groups, last = options.get("groups", 1), options.get("last", False)
    torch.backends.cudnn.allow_tf32 = options.get("tf32", True)
    input = meta(images, inputs, side, side, dtype=dtype, last=last)
    out = meta(images, outputs, side, side, dtype=dtype, last=last)
    weight = meta(groups, outputs // groups, inputs // groups, taps, taps, dtype=dtype)
    table = meta(taps, side, dtype=torch.int32) if options.get("tables") else None
    axis = (1, -(taps // 2), 1, table)
    if options.get("grad"):
        conv_grad.conv2d_weight_grad(weight, input, out, axis, axis)
    else:
        bias = meta(outputs, dtype=dtype)
        conv.conv2d(out, input, weight, bias, axis, axis, options.get("activation", "relu"))


def run_layer(images, inputs, outputs, side, taps, dtype, shift=None, sides=1):
    """As in the detector: 5 outputs are float32."""
    weight = meta(1, outputs, inputs, taps, taps, dtype=dtype, last=True)
    axis = (1, -(taps // 2), 1, None)
    for size in range(side, side + sides):
        input = meta(images, inputs, size, size, dtype=dtype, last=True)
        out = meta(images, outputs, size, size, dtype=F32 if outputs == 5 else dtype, last=True)
        conv.conv2d(
            *(out, input, weight, meta(outputs), axis, axis, "relu"),
            precise=True,
            shortcut=None if shift is None else conv.Shortcut(out, shift),
        )


def run_resample(taps, sides):
    for side in sides:
        out, table = meta(2, 3, side, side, dtype=U8), meta(1 + taps, side, dtype=torch.int32)
        source = meta(2, 3, 4 * side, 4 * side, dtype=U8, last=side % 2)
        pixels.bind_resample(out, pixels.Pixels(source, bgr=side % 3 == 0), table, table)()


def run_cut(sides):
    for side in sides:
        source = pixels.Pixels(meta(2, 3, side, side, dtype=U8, last=side % 2), bgr=side % 3 == 0)
        regions.bind_cut(source, 64)(
            meta(16, 3, 64, 64, dtype=U8), meta(side, 5, dtype=torch.int32)
        )


def run_first_layer(outputs, taps, padding, dtype, sides=(64,)):
    for side in sides:
        source = pixels.Pixels(meta(2, 3, side, side, dtype=U8, last=side % 2), bgr=side % 3 == 0)
        out = meta(2, outputs, side // 4, side // 4, dtype=dtype, last=True)
        tensors = out, source, meta(outputs, 3, taps, taps, dtype=dtype), meta(outputs)
        pixels.bind_stem(*tensors, stride=4, padding=padding, mean=128, scale=64, relu=True)()


def run_faces(channels):
    counts, longs = meta(2, dtype=torch.int32), meta(2, 5000, dtype=torch.int64)
    boxes, rows = meta(2, 5000, 4), meta(2, 5000, channels)
    found = faces.Candidates(counts, longs, boxes, boxes, rows)
    leaders, points = faces.Leaders(longs, longs[0]), range(5, channels)
    options = {"size": (640, 480), "lowest_logit": 0, "calibration": (1, 0)}
    options |= {"x_channels": points[::2], "y_channels": points[1::2]}
    faces.bind_clear(found)()
    faces.bind_collect(found, rows, meta(40, 10, dtype=F64), **options)()
    faces.bind_lead(leaders, counts, found, 0.5, 0.35)()
    faces.bind_vote(rows, found, leaders, 0.5, 0.5)()


def run_pool(kind, dtype, last):
    image, table = meta(2, 64, 30, 30, dtype=dtype, last=last), meta(3, 30, dtype=torch.int32)
    pool.pool2d(image, image, table, table, kind)


def run_columns(images, channels, side, taps, dtype):
    image = meta(images, channels, side, side, dtype=dtype)
    matrix = meta(images, channels, taps, taps, side, side, dtype=dtype)
    axis = (1, -(taps // 2), 1, None)
    columns.im2col(matrix, image, axis, axis)
    columns.col2im(image, matrix, axis, axis)


run_grad = partial(run_conv, grad=True)

# Sizes of 1 are cases too: Triton turns such arguments into constants.
CASES = {
    "nms one launch": partial(run_nms, 1),
    "nms one launch, float64 boxes": partial(run_nms, 200, F64, extras=True),
    "nms chunks": partial(run_nms, 2049, extras=True),
    "nms chunks, float64": partial(run_nms, 2049, F64, F64),
    "nms smaller box": partial(run_nms, 2049, metric="ios"),
    "nms settled": partial(run_nms, 100_000),
    "rotated nms settled": partial(run_nms, 100_000, F64, extras=True, metric="ios", fields=5),
    "rotated nms one launch": partial(run_nms, 200, F64, fields=5),
    "rotated nms chunks": partial(run_nms, 2049, F64, extras=True, metric="ios", fields=5),
    "rotated matrix": partial(run_rotated, "iou", 1000, 1000),
    "rotated aligned": partial(run_rotated, "ios", 1),
    "merge": partial(run_merge, "ios"),
    "iou smaller box": partial(run_iou, "ios", 100, 100),
    "iou wide": partial(run_iou, "iou", 10_000, 10_000),
    "iou wide, float64": partial(run_iou, "complete", 2000, 2001, dtype=F64),
    "iou narrow": partial(run_iou, "generalized", 1, 1),
    "iou distance": partial(run_iou, "distance", 100, 100),
    "iou complete, float64": partial(run_iou, "complete", 100, 100, dtype=F64),
    "iou aligned": partial(run_iou, "complete", 100),
    "iou match": partial(run_match, F32),
    "iou match, float64": partial(run_match, F64),
    "vector 128x128": partial(run_conv, 32, 256, 256, 28, 3, F16, last=True),
    "vector 128x128, NCHW": partial(run_conv, 32, 256, 256, 28, 3, BF16),
    "vector 128x128, TF32": partial(run_conv, 32, 256, 256, 28, 3, F32, activation="silu"),
    "vector 128x64, odd planes": partial(run_conv, 64, 256, 256, 14, 3, F16),
    "vector 128x64, odd planes, TF32": partial(run_conv, 64, 256, 256, 14, 3, F32),
    "vector 64x64, odd planes": partial(run_conv, 128, 64, 64, 14, 3, F16),
    "vector 128x128, 1x1": partial(run_conv, 32, 256, 256, 28, 1, F16),
    "vector 128x128, 1x1 TF32": partial(run_conv, 32, 64, 256, 56, 1, F32),
    "vector 128x128, 64-bit": partial(run_conv, 64, 128, 128, 512, 3, F16, last=True),
    "vector 64x128": partial(run_conv, 32, 48, 64, 56, 3, F16, last=True),
    "vector 64x128, TF32": partial(run_conv, 32, 64, 64, 56, 3, F32, last=True),
    "vector 64x64": partial(run_conv, 4, 64, 64, 56, 3, F16, activation="hardswish"),
    "vector 64x64, TF32": partial(run_conv, 4, 64, 64, 56, 3, F32, activation="relu6"),
    "vector 32x32": partial(run_conv, 1, 512, 512, 7, 3, BF16, activation="sigmoid", last=True),
    "vector 32x32, TF32": partial(run_conv, 1, 128, 128, 7, 3, F32, groups=2, last=True),
    "scalar 64x64": partial(run_conv, 2, 3, 64, 112, 7, F16, activation="leaky_relu"),
    "scalar 64x64, TF32": partial(run_conv, 2, 3, 64, 112, 7, F32, last=True),
    "scalar 32x64": partial(run_conv, 8, 24, 24, 56, 3, BF16, last=True),
    "scalar 32x64, tables": partial(run_conv, 8, 32, 32, 56, 3, F32, tables=True, last=True),
    "scalar 16x64, ones": partial(run_conv, 1, 17, 1, 1, 1, F32, activation=None),
    "ieee 64x64": partial(run_conv, 32, 64, 64, 56, 3, F32, tf32=False, last=True),
    "ieee 32x64": partial(run_conv, 8, 3, 32, 112, 3, F32, tf32=False),
    "ieee 16x64": partial(run_conv, 1, 16, 16, 8, 3, F32, tf32=False, tables=True),
    "stem 64x128": partial(run_conv, 8, 3, 64, 112, 7, F16),
    "stem 32x128, TF32": partial(run_conv, 32, 3, 32, 112, 3, F32, last=True),
    "stem 32x64": partial(run_conv, 32, 3, 24, 127, 3, BF16),
    "deep 32x32, TF32": partial(run_conv, 1, 64, 64, 56, 3, F32),
    "deep 32x16": partial(run_conv, 1, 512, 512, 7, 3, F16),
    "odd channels, 116": partial(run_conv, 64, 116, 116, 28, 3, F16, last=True),
    "odd channels, 24": partial(run_conv, 8, 24, 144, 56, 3, BF16, last=True),
    "odd channels, 18": partial(run_conv, 64, 18, 64, 64, 3, F16),
    "depthwise": partial(run_conv, 8, 96, 96, 56, 3, F32, groups=96),
    "depthwise wide, 3x3": partial(run_conv, 8, 72, 72, 56, 3, F16, groups=72, last=True),
    "depthwise 5x5": partial(run_conv, 8, 96, 96, 56, 5, F16, groups=96, last=True),
    "depthwise 7x7": partial(run_conv, 8, 96, 96, 56, 7, F32, groups=96, last=True),
    "direct groups": partial(run_conv, 8, 96, 96, 56, 3, F16, groups=48, last=True),
    "direct float64": partial(run_conv, 2, 8, 8, 9, 3, F64, tables=True, activation="silu"),
    "direct ones": partial(run_conv, 1, 1, 1, 1, 1, BF16),
    "vector 128x128, shortcut": partial(run_layer, 32, 96, 96, 40, 3, F16, 0),
    "vector 128x128, enlarged shortcut": partial(run_layer, 32, 96, 96, 40, 1, F16, 1),
    "vector 64x128, shortcut": partial(run_layer, 32, 64, 64, 40, 3, F16, 0),
    "vector 64x64, shortcut": partial(run_layer, 16, 128, 128, 20, 3, F16, 0),
    "one step, enlarged shortcut, 17 sizes": partial(run_layer, 1, 48, 32, 16, 1, F16, 1, 17),
    "one step, head, 17 sizes": partial(run_layer, 1, 32, 5, 16, 1, F16, None, 17),
    "ieee 64x64, enlarged shortcut": partial(run_layer, 32, 96, 96, 40, 1, F32, 1),
    "direct, shortcut": partial(run_layer, 1, 3, 4, 16, 3, F16, 1),
    "grad dot 64": partial(run_grad, 32, 64, 64, 56, 3, F16, last=True),
    "grad dot 32, TF32": partial(run_grad, 32, 3, 32, 56, 3, F32),
    "grad dot 16": partial(run_grad, 1, 16, 16, 1, 1, BF16),
    "grad ieee": partial(run_grad, 32, 64, 64, 56, 3, F32, tf32=False),
    "grad depthwise": partial(run_grad, 8, 96, 96, 56, 3, F16, groups=96, last=True),
    "grad float64": partial(run_grad, 2, 8, 8, 9, 3, F64),
    "pool max": partial(run_pool, "max", F32, True),
    "pool sum": partial(run_pool, "sum", F64, False),
    "detector resampling, 17 sizes": partial(run_resample, 4, range(16, 33)),
    "detector resampling, many taps": partial(run_resample, 12, [16]),
    "detector first layer, 17 sizes": partial(run_first_layer, 32, 4, 0, F16, range(64, 81)),
    "detector first layer, float32": partial(run_first_layer, 32, 4, 0, F32),
    "detector first layer, padded": partial(run_first_layer, 64, 7, 3, F16),
    "detector first layer, padded float32": partial(run_first_layer, 64, 7, 3, F32),
    "detector crops, 17 sizes": partial(run_cut, range(16, 33)),
    "detector faces": partial(run_faces, 5),
    "detector faces, landmarks": partial(run_faces, 15),
    "columns": partial(run_columns, 2, 16, 30, 3, BF16),
    "columns 64-bit": partial(run_columns, 64, 64, 256, 3, F32),
    "columns ones": partial(run_columns, 1, 1, 1, 1, F64),
}


def describe(bound, compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        Path(cubin.name).write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    arguments = dict(zip(bound.kernel.arg_names[::-1], bound.arguments[::-1], strict=False))
    instructions = re.findall(r"^\s+(?:@!?%\w+\s+)?([a-z]+\.[\w.:]+)", compiled.asm["ptx"], re.M)
    return {
        "kernel": compiled.name,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared": compiled.metadata.shared,
        "tile": [arguments.get("BLOCK_CHANNELS"), arguments.get("BLOCK_PIXELS")],
        "instructions": sorted(set(instructions)),
    }


def main(capability, prefix=""):
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", int(capability), 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    kernels = {}

    def compile_only(bound, *tensors, programs=0, sizes=()):
        kernels[bound.compile(*tensors, *sizes)] = bound

    launch.Launch.__call__ = compile_only
    for case, run in CASES.items():
        if case.startswith(prefix):
            kernels.clear()
            run()
            for compiled, bound in kernels.items():
                print(json.dumps({"case": case, **describe(bound, compiled)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
