from pathlib import Path

import numpy as np
import pytest

import hipjax as hj
from tests.data.builders import get_mode

pytestmark = pytest.mark.xdist_group("classifier")


def test_denoise_writes_what_the_function_gives(hipjax):
    assert hipjax("fit rois/mass -o mass.hip --model hmt --checkpoint progress --minibatch 4")[1] == 0
    Path("rois/mass/0.png").chmod(0o600)
    assert hipjax("denoise rois/mass/0.png -o clean/ --model mass.hip --sigma 20 --shifts 1")[1] == 0
    expected = hj.denoise(hj.load("mass.hip"), "rois/mass/0.png", 20, shifts=1)
    np.testing.assert_array_equal(hj.read_image("clean/0.png"), expected.round())
    assert get_mode(Path("clean/0.png")) == 0o600
    output, code = hipjax("denoise rois/mass/0.png -o poisson.png --model mass.hip --gain 2 --shifts 1")
    assert code == 0 and "gain 2" in output
    expected = hj.denoise(hj.load("mass.hip"), "rois/mass/0.png", noise=hj.PoissonGaussian(2), shifts=1)
    np.testing.assert_array_equal(hj.read_image("poisson.png"), expected.round())


def test_denoise_rejects_unsafe_outputs_before_computing(hipjax):
    assert "also an input" in hipjax("denoise rois/mass/0.png -o rois/mass --overwrite")[1]
    assert "suffix must be" in hipjax("denoise rois/mass/0.png -o clean.jpg")[1]


def test_denoise_reads_the_channels_of_a_colour_model(hipjax):
    images = [np.dstack([hj.phantoms.phantom("mass", (32, 32), seed) // n for n in (1, 2, 3)]) for seed in range(5)]
    rng = np.random.default_rng(0)
    images = [image + rng.integers(0, 4, image.shape, np.uint16) for image in images]
    graph = hj.graphs.hip(1, 1, 1, transform=hj.Packet("haar", depth=2), channels=3)
    hj.fit(graph, images[1:], max_iterations=2, tolerance=0)[0].save("colour.hip")
    hj.write_image("noisy.png", (images[0] + rng.normal(0, 40, images[0].shape)).round().astype(np.uint16))
    assert hipjax("denoise noisy.png -o clean.png --model colour.hip --sigma 40 --shifts 1")[1] == 0
    expected = hj.denoise(hj.load("colour.hip"), "noisy.png", 40, shifts=1)
    np.testing.assert_array_equal(hj.read_image("clean.png", channels=3), expected.round())
