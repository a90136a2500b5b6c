"""`Detector(device="cuda")`: on a GPU if there is one, and else in Triton's interpreter."""

import gc
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

import facedet_fast
from facedet_fast import _core
from facedet_fast.cli import main
from facedet_fast.detector import Detector, devices
from facedet_fast.detector.architecture import default_model, default_refiner, head_node
from facedet_fast.detector.head import LANDMARK_OUTPUTS
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.pyramid import pyramid_for
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.detector.weights import model_of, read_weights, write_weights
from facedet_fast.detector.workers import map_in_order
from facedet_fast.graph import IMAGE, Conv, MaxPool
from facedet_fast.graph.folding import fold

pytest.importorskip("triton")
from facedet_fast.detector import gpu_decoder, gpu_refiner, gpu_runner
from facedet_fast.graph import gpu
from facedet_fast.kernels import graph, launch
from facedet_fast.kernels.pixels import Pixels

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
needs_a_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")

TINY = [Conv("stem", IMAGE, 16, kernel=2, stride=16), head_node("head16", "stem")]
# Every kind of node and residual that a backbone brings, and a stem that pads.
BACKBONE = [
    Conv("stem", IMAGE, 8, kernel=3, stride=4),
    MaxPool("pool", "stem"),
    Conv("across", "pool", 16, kernel=1, stride=2, activation=None),
    Conv("inner", "pool", 16, stride=2),
    Conv("stage16", "inner", 16, residual="across"),
    head_node("head16", "stage16"),
    Conv("merged8", "pool", 16, kernel=1, residual="stage16"),
    head_node("head8", "merged8"),
]


@pytest.fixture(autouse=True)
def _interpret_without_a_gpu(monkeypatch):
    if not HAS_GPU:
        monkeypatch.setattr(devices, "checked_device", lambda name: DEVICE)


@pytest.fixture
def weights_of(tmp_path):
    """Writes random weights whose features stay near 1, and half of whose cells hold a face."""

    def write(layers, refiner=None):
        model, names = default_model(), [node.name for node in layers]
        heads = tuple(head for head in model.heads if head.name in names)
        own = replace(model.graph, nodes=layers, outputs=tuple(head.name for head in heads))
        model = replace(model, graph=own, heads=heads).with_outputs(LANDMARK_OUTPUTS)
        model = replace(model, refiner=refiner)
        network = SingleStageNetwork(model)
        for module in network.modules():
            if isinstance(module, torch.nn.Conv2d):
                torch.nn.init.normal_(module.weight, std=module.weight[0].numel() ** -0.5)
            if isinstance(module, torch.nn.BatchNorm2d):
                module.running_mean.normal_(std=0.2)
                module.running_var.uniform_(0.5, 1.5)
            if getattr(module, "bias", None) is not None:
                torch.nn.init.normal_(module.bias, std=0.2)
        tensors = network.eval().export([torch.rand(1, 3, 32, 32) * 255])
        if refiner:
            own = network.refiner.export([torch.rand(1, 3, refiner.side, refiner.side) * 255])
            tensors |= {f"refiner.{name}": value for name, value in own.items()}
        write_weights(tmp_path / "weights", model.header(), tensors)
        return tmp_path / "weights"

    return write


@pytest.fixture
def tiny(weights_of):
    path = weights_of(TINY)
    return lambda device="cuda", **options: Detector(
        path, device=device, **{"threshold": 0.05, "precision": "float32", **options}
    )


@pytest.fixture
def calls_of(monkeypatch):
    """Lists the arguments of each call of a function, which still runs."""

    def watch(owner, name):
        calls, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or function(*a, **k))
        return calls

    return watch


def noise(rows, columns, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (rows, columns, 3), np.uint8)


def planes(array):
    return torch.tensor(array).permute(2, 0, 1).contiguous().to(DEVICE)


def assert_alike(faces, expected, pixels=0.0):
    assert len(expected) > 0
    for name, error in ("boxes", pixels), ("landmarks", pixels), ("scores", pixels / 100):
        ours, theirs = (torch.as_tensor(getattr(one, name)).cpu() for one in (faces, expected))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=error)


@pytest.mark.parametrize(
    ("layers", "size", "precision", "error"),
    [
        (default_model().graph.nodes, (21, 37), "auto", 1e-2),
        (BACKBONE, (35, 21), "auto", 1e-2),
        (BACKBONE, (35, 21), "float32", 1e-5),
        (TINY, (211, 205), "float32", 1e-5),
    ],
    ids=["default", "backbone", "backbone in float32", "two levels"],
)
def test_heads_equal_the_plain_modules(weights_of, layers, size, precision, error):
    weights = read_weights(weights_of(layers))
    model, images = model_of(weights), [noise(*size, seed) for seed in range(2)]
    runner = gpu_runner.GpuRunner(model, weights.tensors, precision, DEVICE)
    levels = pyramid_for(model, *size, 1.0).levels
    batch = Pixels(torch.stack([planes(image) for image in images]))
    forward = runner.network.new_pass(batch, levels, gpu.Workspace(DEVICE))
    forward.run()
    network, expected = load_network(weights).requires_grad_(False), []
    for level in levels:
        images = [_core.resample(image, level, 1)[..., :3] for image in images]
        expected += network(torch.tensor(np.stack(images)).permute(0, 3, 1, 2).float())
    assert len(expected) == 2
    for head, wanted in zip(forward.outputs, expected, strict=True):
        np.testing.assert_allclose(head.cpu(), wanted.permute(0, 2, 3, 1), rtol=0, atol=error)


@pytest.mark.parametrize("min_face", [None, 9, 20])
def test_a_mixed_list_gives_the_cpus_faces_in_order(tiny, min_face):
    # The last two have the same first level where the step is 20 / 12.
    images = [noise(40, 56), noise(48, 32), noise(40, 56, 1), noise(40, 57), noise(41, 57)]
    images += [planes(images[0]), Image.fromarray(images[2])]
    found, expected = (tiny(device, min_face=min_face)(images) for device in ("cuda", "cpu"))
    for faces, wanted in zip(found, expected, strict=True):
        assert_alike(faces, wanted, 0.01)
        assert type(faces.boxes) is type(wanted.boxes)
    assert found[-2].boxes.device == images[-2].device


@pytest.mark.parametrize("capacities", [(2, 3), (4, 64)], ids=["in parts", "at once"])
def test_a_refiner_gives_the_cpus_faces(weights_of, monkeypatch, capacities):
    monkeypatch.setattr(gpu_refiner, "CAPACITIES", capacities)
    nodes = (
        Conv("stem", IMAGE, 16, kernel=4, stride=4),
        Conv("dense", "stem", 16, kernel=2, stride=2),
        head_node("head", "dense")._replace(channels=15),
    )
    refiner = default_refiner(LANDMARK_OUTPUTS)
    path = weights_of(TINY, replace(refiner, graph=replace(refiner.graph, nodes=nodes), side=8))
    detector, cpu = (
        Detector(path, device=device, threshold=0.05, precision="float32")
        for device in ("cuda", "cpu")
    )
    images = [noise(80, 96), noise(48, 32), noise(80, 96, 1)]
    for given in images, [planes(images[0])] * 2, images[::-1]:
        with torch.inference_mode(given is images):
            found = detector(given)
        for faces, wanted in zip(found, cpu(given), strict=True):
            assert_alike(faces, wanted, 0.01)
    detector.threshold = 1.0
    assert len(detector(images[0])) == 0


def test_a_list_is_batched_by_size_within_a_limit(tiny, calls_of, monkeypatch):
    monkeypatch.setattr(gpu_runner, "BATCH_PIXELS", 3 * 16 * 32)
    batches = calls_of(gpu_runner.Pipeline, "__call__")
    tiny()([noise(16, 32), noise(32, 16), noise(16, 32), noise(64, 64), noise(16, 32)])
    assert [len(batch) for _, batch in batches] == [2, 1, 1, 1]


@pytest.mark.parametrize("shape", [(1, 1), (7, 800)])
def test_an_image_too_small_for_any_level(tiny, shape):
    assert [faces.boxes.shape for faces in tiny()([noise(*shape)] * 2)] == [(0, 4)] * 2
    assert tiny()([]) == []


def test_a_byte_tensor_stays_on_its_device(tiny, calls_of):
    detector, image = tiny(), noise(32, 48)
    colour, grey, tensor = detector(image), detector(image[..., 0]), planes(image)
    resampled = calls_of(_core, "resample")
    loaded = calls_of(gpu_runner, "load_pixels")
    gpu_runner._checked_sides.cache_clear()
    assert_alike(detector(tensor), colour)
    assert_alike(detector(torch.cat([tensor.flip(0), tensor[:1]]), bgr=True), colour)
    assert_alike(detector(tensor[0]), grey)
    assert_alike(detector(torch.tensor(image, device=DEVICE).permute(2, 0, 1)), colour)
    assert_alike(detector(tensor.repeat(1, 1, 2)[..., :48]), colour)
    assert len(tiny(min_face=17)(tensor)) > 0
    assert resampled == []
    assert {seen.untyped_storage().nbytes() for (seen,) in loaded} == {1}
    assert_alike(detector(tensor / 255), colour)
    with pytest.raises(ValueError, match=r"must be \[C,H,W\].*got shape \(32, 48, 3\)"):
        detector(tensor.permute(1, 2, 0))


def test_arrays_of_any_layout_give_the_same_faces_and_dense_ones_are_not_packed(tiny, calls_of):
    detector, image = tiny(), noise(32, 48)
    expected, frozen = detector(image), image.copy()
    frozen.flags.writeable = False
    resampled = calls_of(_core, "resample")
    assert_alike(detector(frozen), expected)
    assert_alike(detector(image[..., ::-1].copy(), bgr=True), expected)
    assert resampled == []
    assert_alike(detector(np.asfortranarray(image)), expected)
    assert_alike(detector(np.asfortranarray(image[..., ::-1]), bgr=True), expected)


def test_a_list_of_tensors_gives_tensors_that_later_calls_leave_alone(tiny):
    detector, images = tiny(), [noise(32, 48, seed) for seed in range(3)]
    found = detector([planes(image) for image in images])
    expected = detector(images[::-1])[::-1]
    detector([image // 2 for image in images])
    for faces, wanted, image in zip(found, expected, images, strict=True):
        assert {array.device.type for array in vars(faces).values()} == {DEVICE.type}
        assert_alike(faces, wanted, 1e-4)
        assert_alike(wanted, tiny("cpu")(image), 0.01)


def test_tensors_of_one_layout_are_batched_within_the_limit(tiny, calls_of, monkeypatch):
    monkeypatch.setattr(gpu_runner, "BATCH_PIXELS", 2 * 32 * 48)
    detector, images = tiny(), [noise(32, 48, seed) for seed in range(3)]
    batches = calls_of(gpu_runner.Pipeline, "__call__")
    found = detector([torch.tensor(image, device=DEVICE).permute(2, 0, 1) for image in images])
    assert [len(batch) for _, batch in batches] == [2, 1]
    for faces, expected in zip(found, tiny("cpu")(images), strict=True):
        assert_alike(faces, expected, 0.01)
    assert [len(faces) for faces in detector([planes(noise(7, 30))] * 2)] == [0, 0]


def test_a_new_threshold_is_used_at_once(tiny):
    detector, image = tiny(), noise(64, 64)
    scores = detector(image).scores
    detector.threshold = float(scores[2])
    assert detector(image).scores.tolist() == scores[:2].tolist()


def test_the_command_batches_and_names_the_files_that_fail(
    weights_of, calls_of, tmp_path, capsys, monkeypatch
):
    folder = tmp_path / "photos"
    folder.mkdir()
    for seed in 0, 1, 3:
        Image.fromarray(noise(32, 48, seed)).save(folder / f"{seed}.png")
    (folder / "2.png").write_bytes(b"damaged")
    command = ["detect", str(folder), "--json", "--weights", str(weights_of(TINY))]
    command += ["--threshold", "0.05", "--draw", str(tmp_path / "drawn"), "--device"]
    batches = calls_of(gpu_runner.Pipeline, "__call__")

    def run(device, *options):
        assert main([*command, device, *options]) == 1
        out, errors = capsys.readouterr()
        lines = map(json.loads, out.splitlines())
        return [(line["path"], len(line["faces"])) for line in lines], errors

    found, errors = run("cuda")
    assert [len(batch) for _, batch in batches] == [3]
    assert (found, errors) == run("cpu")
    assert "2.png" in errors
    assert len(list((tmp_path / "drawn").iterdir())) == 6

    monkeypatch.setattr("facedet_fast.detector.detector.MAX_PIXELS", 4000)
    Image.fromarray(noise(64, 48)).save(folder / "1.png")
    found, errors = run("cuda", "--min-face", "9")
    assert [path[-5:] for path, _ in found] == ["0.png", "3.png"]
    assert "1.png: min_face=9" in errors


def test_results_do_not_depend_on_earlier_calls(tiny, monkeypatch):
    monkeypatch.setattr(gpu_runner, "BATCH_PIXELS", 4000)
    images = [noise(32, 32), noise(48, 64), noise(32, 32, 1), noise(80, 80), noise(32, 32, 2)]
    detector = tiny()
    with torch.inference_mode():
        found = [detector(images[0])]
    found += [detector(image) for image in images[1:]]
    for faces, image in zip(found, images, strict=True):
        assert_alike(faces, tiny()(image))


def test_threads_workers_and_a_pickled_copy_give_the_serial_results(tiny):
    detector, images = tiny(), [noise(32, 32 + 16 * (seed % 2), seed) for seed in range(5)]
    expected = [tiny()(image) for image in images]
    facedet_fast.set_num_threads(4)
    with ThreadPoolExecutor(5) as pool:
        found = [*pool.map(detector, images), *map_in_order(detector, images)]
    found += map(pickle.loads(pickle.dumps(detector)), images)
    for faces, serial in zip(found, expected * 3, strict=True):
        assert_alike(faces, serial)


def test_many_sizes_leave_few_passes_and_little_memory(tiny, calls_of, monkeypatch):
    monkeypatch.setattr(gpu_runner, "KEPT_PASSES", 4)
    monkeypatch.setattr(launch.Launch, "__call__", lambda *_: None)
    monkeypatch.setattr(gpu_decoder.GpuDecoder, "read", lambda _: (None, [0]))
    detector = tiny()
    for side in range(100, 200):
        detector(noise(side, side))
    gc.collect()
    passes = [one for one in gc.get_objects() if type(one) is gpu_runner.Pipeline]
    assert len(passes) == 4
    assert len({one.forward.flat.data_ptr() for one in passes}) == 1


def test_a_pass_only_launches_and_always_the_same(weights_of, monkeypatch):
    """What a graph needs: any call into torch would be left out of it."""
    weights = read_weights(weights_of(BACKBONE))
    model = model_of(weights)
    network = gpu.GpuNetwork(fold(model.graph, weights.tensors), torch.float16, DEVICE)
    kind = gpu_runner.Kind((3, 800, 800), True, False, False, 1.0, 0.5)
    forward, seen = gpu_runner.Pipeline(model, network, gpu.Workspace(DEVICE), kind, 2), []

    def note(bound, *tensors):
        seen.append((bound, [tensor.data_ptr() for tensor in tensors if tensor is not None]))

    class NoTorch(TorchDispatchMode):
        def __torch_dispatch__(self, function, *_):
            raise AssertionError(function)

    monkeypatch.setattr(launch.Launch, "__call__", note)
    with NoTorch():
        forward.run._work()
        forward.run._work()
    launches = 2 * len(BACKBONE) + 1 + 4  # two levels, the second one's pixels, and the decoder
    assert len(seen) == 2 * launches
    assert seen[:launches] == seen[launches:]


def test_a_residual_that_does_not_cover_its_node_is_refused(weights_of):
    even = Conv("even", "stem", 8, kernel=4, stride=4)
    layers = [BACKBONE[0], even, Conv("odd", "stem", 8, stride=4, residual="even")]
    path = weights_of([*layers, head_node("head16", "odd")])
    with pytest.raises(ValueError, match="residual of node 'odd'"):
        Detector(path, device="cuda")(noise(36, 36))


def test_precisions(tiny):
    assert (tiny(precision="auto").precision, tiny().precision) == ("float16", "float32")
    with pytest.raises(ValueError, match=r"int8.*on the CPU"):
        tiny(precision="int8")


@needs_a_gpu
@pytest.mark.parametrize(("precision", "pixels"), [("float32", 0.02), ("auto", 1.0)])
@pytest.mark.parametrize("size", [(512, 600), (6532, 7655)], ids=["small", "50 megapixels"])
def test_the_shipped_model_finds_the_cpus_faces(portrait, size, precision, pixels):
    picture = portrait.resize(size)
    expected = Detector(precision="float32")(picture)
    detector = Detector(device="cuda", precision=precision)
    for _ in "launched", "recorded", "replayed":
        faces = detector(picture)
        np.testing.assert_allclose(faces.boxes, expected.boxes, atol=pixels * size[0] / 512)
        np.testing.assert_allclose(faces.scores, expected.scores, atol=pixels / 100)
    assert len(expected) > 0


@needs_a_gpu
@pytest.mark.parametrize("threshold", [0.5, 0.0], ids=["in the graph", "every cell"])
def test_a_replayed_batch_of_crowds_gives_the_cpus_faces(portrait, threshold):
    crowd = np.tile(np.array(portrait.resize((80, 96))), (5, 8, 1))
    crowd = np.minimum(crowd, 247) + noise(480, 640) // 32  # or the faces would tie
    cpu, detector = (
        Detector(device=device, threshold=threshold, precision="float32")
        for device in ("cpu", "cuda")
    )
    for shift in range(4):  # launched, and then replayed
        images = [np.roll(crowd, 3 * shift + nth, 1) for nth in range(3)]
        given = [planes(image) for image in images] if threshold else images
        for faces, wanted in zip(detector(given), cpu(images), strict=True):
            wanted = wanted[wanted.scores > 0.5]
            boxes = torch.as_tensor(faces[faces.scores > 0.5].boxes).cpu().numpy()
            assert len(boxes) == len(wanted) >= 30
            assert np.abs(boxes[:, None] - wanted.boxes).max(2).min(0).max() < 0.02


@needs_a_gpu
def test_only_a_repeated_shape_gets_a_graph(tiny, calls_of):
    graphs, detector = calls_of(graph, "record"), tiny()
    detector([noise(side, side) for side in range(32, 100)])
    assert graphs == []
    for seed in range(4):
        assert_alike(detector(noise(300, 300, seed)), tiny()(noise(300, 300, seed)))
    assert len(graphs) == 1


@needs_a_gpu
def test_a_thread_gets_graphs_and_disturbs_no_other(tiny, calls_of):
    detector, graphs = tiny(), calls_of(graph, "record")
    images = [noise(side, 300) for side in range(220, 240)]
    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(lambda: [detector(image) for image in images * 2])
        while not searching.done():
            torch.rand(8, device=DEVICE)
            torch.cuda.synchronize()
    found = searching.result()
    assert len(graphs) == len(images)
    for launched, replayed in zip(found, found[len(images) :], strict=False):
        assert_alike(replayed, launched)


@needs_a_gpu
def test_memory_stops_growing(tiny):
    detector, reserved = tiny(), []
    for first in 400, 440, 480:
        for side in range(first, first + 40):
            detector(noise(side, 600))
            detector(noise(side, 600))
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[2] - reserved[1] <= 2 << 20


@needs_a_gpu
def test_tensors_are_read_after_earlier_work_on_the_current_stream(tiny):
    detector, image = tiny(), planes(noise(64, 64))
    expected, late = detector([image, image / 255]), torch.zeros_like(image)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        found = detector([late.copy_(image), late / 255])
    for faces, wanted in zip(found, expected, strict=True):
        assert_alike(faces, wanted)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_second_gpu_serves_other_threads_and_the_first_gpus_tensors(tiny):
    images = [planes(noise(64, 64))] * 3
    with ThreadPoolExecutor(2) as pool:
        for faces in pool.map(tiny("cuda:1"), images):
            assert_alike(faces, tiny()(images[0]), 0.01)
