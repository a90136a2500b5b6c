import copy
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torchvision.models import resnet18

from facedet_fast import reference, share_features, sliding_window_detect, swap_convolutions
from facedet_fast.windows import multiply_adds
from facedet_fast.windows.networks import demo_network
from tests.inference.models import Functional


def random_block(rng, channels):
    def pick(*options):
        return options[rng.integers(len(options))]

    def conv(outputs, **options):
        return nn.Conv2d(channels, outputs, pick(1, 2, 3, (3, 1), (2, 4)), **options)

    mode = pick("zeros", "zeros", "reflect", "replicate", "circular")
    window = {"stride": pick(1, 2), "padding": pick(0, 1), "ceil_mode": pick(False, True)}
    return pick(
        conv(pick(4, 8, 20), stride=pick(1, 2, (3, 1)), padding=pick(0, 1, 2), padding_mode=mode),
        conv(channels, padding=1, dilation=pick(1, 2), groups=channels, bias=False),
        nn.Sequential(
            conv(6, padding=1), nn.BatchNorm2d(6), pick(nn.ReLU(True), nn.SiLU(), nn.GELU())
        ),
        pick(nn.BatchNorm2d(channels), nn.PReLU(channels), nn.LeakyReLU(0.2, True), nn.Dropout2d()),
        nn.MaxPool2d(pick(2, 3), **window),
        pick(
            nn.ZeroPad2d((0, 1, 2, 1)),
            nn.ReflectionPad2d(2),
            Functional(lambda x: F.pad(x, (1, -1))),
        ),
        nn.AvgPool2d(pick(2, 4), **window, count_include_pad=pick(False, True)),
        Functional(lambda x: F.max_pool2d(x.relu(), 2) * 2 - F.avg_pool2d(x, 2)),
        Functional(lambda x, c: F.relu(x + c(x)), nn.Conv2d(channels, channels, 3, padding="same")),
        Functional(
            lambda x, c: x * c(x.mean((2, 3), keepdim=True)).sigmoid(),
            nn.Conv2d(channels, channels, 1),
        ),
        Functional(lambda x: torch.cat([x, torch.tanh(x)], 1)),
    )


def random_classifier(seed, window):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    layers, sample = [], torch.zeros(2, 3, window, window)
    while len(layers) < 5 and min(sample.shape[2:]) > 4:
        layers.append(random_block(rng, sample.shape[1]))
        sample = layers[-1](sample)
    heads = [
        nn.Flatten(),
        nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        nn.Sequential(nn.AdaptiveAvgPool2d((3, 2)), nn.Flatten(), nn.Tanh()),
        nn.Sequential(nn.AdaptiveMaxPool2d(2), Functional(lambda x: x.view(x.size(0), -1))),
        Functional(lambda x: x.amax(dim=(-1, -2))),
    ]
    head = heads[rng.integers(len(heads))]
    features = head(sample).shape[1]
    model = nn.Sequential(
        *layers, head, nn.Linear(features, 7), nn.BatchNorm1d(7), nn.ELU(), nn.Linear(7, 2)
    )
    for _ in range(3):
        model(torch.randn(8, 3, window, window))  # gives BatchNorm statistics
    return model.eval()


def assert_shared_exactly(classifier, images, window, stride, shared=None):
    expected = reference.window_scores(classifier, images, window, stride, batch_size=500)
    scores = (shared or share_features(classifier, window, stride))(images)
    bound = 1e-5 if images.dtype == torch.float32 else 1e-13
    torch.testing.assert_close(scores, expected, rtol=0, atol=bound)


def test_random_architectures(run_kernel):
    @settings(max_examples=run_kernel.examples(40, 3))
    @given(st.integers(0, 2**32), st.integers(8, 21), st.sampled_from([1, 2, 3, 4, 5, 8, 23]))
    def check(seed, window, stride):
        dtype = torch.float64 if seed % 2 else torch.float32
        classifier = random_classifier(seed, window).to(dtype)
        extra = 25 if run_kernel.compiled else 5
        images = torch.rand(2, 3, window + extra, window + extra - 4, dtype=dtype)

        def shared(images, backend):
            return share_features(classifier, window, stride, backend=backend)(images)

        assert_shared_exactly(classifier, images, window, stride, lambda x: run_kernel(shared, x))

    check()


@pytest.mark.parametrize("padding", [0, 1])
def test_the_demo_network_over_several_tiles(padding):
    assert_shared_exactly(demo_network(padding), torch.rand(1, 3, 45, 2000), 32, 4)
    assert_shared_exactly(demo_network(padding), torch.rand(2, 3, 900, 37), 32, 4)


def test_sharing_saves_arithmetic():
    per_window = 2401 * multiply_adds(demo_network(), (1, 3, 32, 32))
    assert share_features(demo_network()).multiply_adds(224, 224) < per_window / 15


def test_resnet():
    model = swap_convolutions(resnet18(num_classes=2).eval().double())
    assert_shared_exactly(model, torch.rand(1, 3, 44, 40).double(), 32, 4)


def test_functional_layers_and_odd_outputs():
    conv, norm, linear = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Linear(4, 1)

    def forward(x, conv, norm, linear):
        x = F.conv2d((x - 0.5) / 0.25, conv.weight, conv.bias, padding=1, stride=2)
        x = F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias)
        x = F.dropout(F.avg_pool2d(x, x.shape[-1]), 0.5, training=False)
        return F.linear(torch.flatten(x, 1), linear.weight, linear.bias).squeeze(1)

    for model in Functional(forward, conv, norm, linear), conv, nn.Flatten():
        assert_shared_exactly(model, torch.rand(1, 1, 15, 14), 8, 3)


def test_the_classifier_and_the_image_are_not_changed():
    model = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm2d(3), nn.Dropout(), demo_network())
    before, images = copy.deepcopy(model), torch.randn(1, 3, 40, 40)
    untouched = images.clone()
    scores = share_features(model)(images)
    assert model.training
    assert torch.equal(images, untouched)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(scores, reference.window_scores(before.eval(), images))


def test_pickling_numpy_and_images_smaller_than_a_window():
    shared, images = share_features(demo_network()), torch.rand(1, 3, 40, 36)
    assert np.array_equal(
        pickle.loads(pickle.dumps(shared))(images.numpy()), shared(images).numpy()
    )
    assert shared(torch.rand(2, 3, 10, 40)).shape == (2, 1, 0, 3)
    with pytest.raises(ValueError, match="images has 2 channels"):
        shared(images[:, :2])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.InstanceNorm2d(3), r"'0' \(InstanceNorm2d\)"),
        (nn.Upsample(scale_factor=2), r"'0' \(Upsample\)"),
        (nn.BatchNorm2d(3, track_running_stats=False), "BatchNorm2d.* own statistics"),
        (nn.Linear(32, 32), "Linear.* flattened"),
        (nn.Softmax(dim=3), "Softmax.* another dimension"),
        (Functional(lambda x: x - x.mean()), "mean.* mixes the windows"),
        (Functional(lambda x: x / x.size(0)), "size of the batch"),
        (Functional(lambda x: F.dropout(x)), "dropout.* eval mode"),
        (Functional(lambda x: x * torch.arange(32)), "mul.* varies across the window"),
        (Functional(lambda x: x.flip(3)), "flip"),
        (nn.ConstantPad2d(1, 0.5), "ConstantPad2d.* no constant but zero"),
        (Functional(lambda x: x if x.sum() > 0 else -x), "cannot trace"),
        (nn.Conv2d(3, 3, 40), "does not run on windows of 32x32"),
    ],
)
def test_what_cannot_be_shared_is_refused_by_name(layer, message):
    with pytest.raises(ValueError, match=message):
        share_features(nn.Sequential(layer, demo_network()))


@pytest.mark.parametrize("outputs", [1, 2, 5])
def test_detections_match_the_one_window_at_a_time_detector(outputs):
    model = nn.Sequential(*demo_network()[:-1], nn.Linear(64, outputs)).double()
    image = F.interpolate(torch.rand(1, 3, 6, 6), (70, 90), mode="bicubic")[0].double()
    options = {"stride": 6, "scales": (1, 0.7, 0.2), "threshold": 0.1}
    expected = reference.sliding_window_detect(model, image, **options)
    found = sliding_window_detect(model, image, **options)
    assert len(found) > 3
    torch.testing.assert_close((found.boxes, found.scores), (expected.boxes, expected.scores))


def test_boxes_are_in_the_images_pixels():
    image = np.zeros((1, 64, 96), np.float32)
    image[:, 16:48, 48:80] = 1
    brightness = Functional(lambda x: (x.mean((2, 3)) - 0.95) * 100)
    found = sliding_window_detect(brightness, image, window=16, stride=4, scales=[0.5])
    assert isinstance(found.boxes, np.ndarray)
    assert found.boxes.tolist() == [[48, 16, 80, 48]]


@pytest.mark.parametrize(("outputs", "last"), [(1, nn.Sigmoid()), (2, nn.Softmax(1))])
def test_a_classifier_may_give_probabilities(outputs, last):
    logits, image = nn.Sequential(nn.Conv2d(3, outputs, 8), nn.Flatten()), torch.randn(3, 40, 40)
    expected = sliding_window_detect(logits, image, 8, 8)
    found = sliding_window_detect(nn.Sequential(logits, last), image, 8, 8)
    assert 0 < len(found) < 25
    torch.testing.assert_close((found.boxes, found.scores), (expected.boxes, expected.scores))
