"""What the compilers make of every kernel for Ampere and Hopper. No GPU is needed."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from facedet_fast.kernels import conv_tiles

ROOT = Path(__file__).parents[2]
CAPABILITIES = (80, 90)

# What a block may have on sm_86 and sm_89, the least of any card from Ampere on.
SHARED_MEMORY = 99 * 1024


@pytest.fixture(scope="module")
def reports():
    def compile_for(capability):
        command = [sys.executable, Path(__file__).with_name("compile_report.py"), str(capability)]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        return [json.loads(line) for line in output.splitlines()]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(CAPABILITIES, pool.map(compile_for, CAPABILITIES), strict=True))


@pytest.fixture(params=CAPABILITIES, ids="sm_{}".format)
def kernels(request, reports):
    return reports[request.param]


def cases(kernels, *prefixes):
    """Leaves out the copies that come before a convolution."""
    proper = (kernel for kernel in kernels if kernel["kernel"] != "_repack_kernel")
    chosen = [kernel for kernel in proper if kernel["case"].startswith(prefixes)]
    assert chosen
    return chosen


def uses(kernel, *prefixes):
    return any(instruction.startswith(prefixes) for instruction in kernel["instructions"])


def test_every_kernel_and_tile_is_compiled(kernels):
    source = "".join(path.read_text() for path in (ROOT / "kernels").glob("*.py"))
    assert {kernel["kernel"] for kernel in kernels} == set(
        re.findall(r"def (\w+_kernel)\(", source)
    )
    for prefix, tiles in [
        ("vector", conv_tiles.VECTOR_TILES),
        ("scalar", conv_tiles.SCALAR_TILES),
        ("stem", conv_tiles.STEM_TILES),
        ("deep", conv_tiles.DEEP_TILES),
        ("ieee", conv_tiles.SCALAR_TILES),
    ]:
        assert {tuple(k["tile"]) for k in cases(kernels, prefix)} == {tile[:2] for tile in tiles}


def test_nothing_spills(kernels):
    assert [kernel["case"] for kernel in kernels if kernel["stack"]] == []


def test_shared_memory_fits(kernels):
    assert [kernel["case"] for kernel in kernels if kernel["shared"] > SHARED_MEMORY] == []


def test_convolution_uses_tensor_cores_unless_tf32_is_off(kernels):
    for kernel in cases(kernels, "vector", "one step", "scalar", "stem", "deep", "grad dot"):
        assert uses(kernel, "mma.", "wgmma."), kernel["case"]
    for kernel in cases(kernels, "ieee", "grad ieee"):
        assert not uses(kernel, "mma.", "wgmma."), kernel["case"]


def test_large_tiles_use_hoppers_own_instructions(reports):
    for kernel in cases(reports[90], "vector 128", "vector 64"):
        assert uses(kernel, "wgmma."), kernel["case"]


def test_vector_tiles_load_asynchronously(kernels):
    for kernel in cases(kernels, "vector"):
        assert uses(kernel, "cp.async.cg"), kernel["case"]


def test_stems_and_odd_channel_counts_load_vectors_only(kernels):
    for kernel in cases(kernels, "stem", "odd channels"):
        assert uses(kernel, "cp.async.c"), kernel["case"]
        assert not uses(kernel, "st.shared.b16"), kernel["case"]
    assert uses(cases(kernels, "depthwise wide")[0], "ld.global.v2.b32")


def test_a_layer_too_shallow_to_pipeline_still_loads_vectors(kernels):
    for kernel in cases(kernels, "one step"):
        assert uses(kernel, "ld.global.v4"), kernel["case"]


def test_one_channels_last_kernel_serves_every_image_size(kernels):
    compiled = [kernel["case"] for kernel in kernels if kernel["case"].endswith("17 sizes")]
    assert len(compiled) == len(set(compiled)) == 5


def test_the_iou_matrix_is_stored_in_vectors(kernels):
    assert uses(cases(kernels, "iou wide")[0], "st.global.v4")


def assert_rounds_once(instructions):
    """Without `.rn`, the assembler is free to fuse a product into a sum."""
    arithmetic = {
        i for i in instructions if re.fullmatch(r"(add|sub|mul|div|fma|mad|rcp)\..*f\d+", i)
    }
    assert any(instruction.startswith("div") for instruction in arithmetic)
    assert {i for i in arithmetic if not re.fullmatch(r"(add|sub|mul|div)\.rn\.f\d+", i)} == set()


def test_triton_nms_rounds_every_operation_once(kernels):
    for kernel in cases(kernels, "nms", "iou match", "rotated", "merge"):
        if not kernel["kernel"].startswith(("_rank", "_resolve", "_bounds", "_neighbours")):
            assert_rounds_once(kernel["instructions"])


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("capability", CAPABILITIES)
def test_cuda_nms_rounds_once_and_does_not_spill(capability, tmp_path):
    sources = ROOT / "csrc" / "cuda"
    assert "--fmad=false" in (sources / "CMakeLists.txt").read_text()
    command = ["nvcc", "-std=c++17", "--fmad=false", f"-arch=sm_{capability}", "--cubin", "--keep"]
    result = subprocess.run(
        [*command, "--resource-usage", sources / "nms.cu"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert set(re.findall(r"(\d+) bytes stack frame", result.stderr)) == {"0"}
    assert_rounds_once(re.findall(r"\b[a-z]+\.[\w.]+", (tmp_path / "nms.ptx").read_text()))
