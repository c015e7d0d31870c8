import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

import hipjax as hj
from hipjax.data.images import check_centres, check_image, load_images, make_sequence
from tests.data.builders import COLOUR, SHALLOW, repeat_as_rgb


class GradientTensor:
    """Like a PyTorch tensor that requires gradients, it converts to NumPy only when detached."""

    def __array__(self, *_, **__):
        raise RuntimeError("requires grad")

    def detach(self):
        return SHALLOW


def make_palette_image():
    image = Image.fromarray(255 - SHALLOW)
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    return image


@pytest.mark.parametrize(
    "convert",
    [
        lambda: np.ma.array(SHALLOW, mask=False),
        lambda: SHALLOW.view(np.matrix),
        lambda: SHALLOW.astype(jnp.bfloat16),
        lambda: SHALLOW.astype(np.float16),
        lambda: SHALLOW.tolist(),
        lambda: xr.DataArray(SHALLOW, dims=("y", "x")),
        lambda: pd.DataFrame(SHALLOW).astype("Int64"),
        lambda: Image.fromarray(repeat_as_rgb(SHALLOW, 255)),
        make_palette_image,
        GradientTensor,
    ],
)
def test_array_types_give_a_plain_array_of_the_same_values(convert):
    array = check_image(convert())
    assert type(array) is np.ndarray
    assert array.dtype in (np.uint8, np.int64, np.float32, np.float64)
    np.testing.assert_array_equal(array, SHALLOW)


def test_64_bit_integers_are_not_narrowed():
    image = SHALLOW.astype(np.int64) + 2**40
    np.testing.assert_array_equal(check_image(image), image, strict=True)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.ma.masked_greater(SHALLOW, 100), "masked values"),
        (list(np.ma.masked_greater(SHALLOW, 100)), "masked values"),
        (SHALLOW * 1j, "not real numbers"),
        (SHALLOW.astype("m8[s]"), "not real numbers"),
        (pd.DataFrame([[1, None], [2, 3]], dtype="Int64"), "NaN"),
        (Image.fromarray(COLOUR), "colour image"),
        (COLOUR, "2-D array"),
        (np.broadcast_to(np.float16(0), (10**5, 10**5)), "over the limit"),
    ],
)
def test_values_that_would_lose_meaning_are_rejected(image, message):
    with pytest.raises(ValueError, match=message):
        check_image(image)


@pytest.mark.parametrize(
    "images",
    [
        COLOUR,
        COLOUR.tolist(),
        SHALLOW[:, :, None],
        np.zeros((64, 64, 6)),
        xr.DataArray(np.zeros((3, 9, 9)), dims=[*"cyx"]),
    ],
)
def test_multi_channel_image_is_not_taken_for_a_batch(images):
    for load in (make_sequence, load_images):
        with pytest.raises(ValueError, match=r"ambiguous|put it in a list"):
            list(load(images))


@pytest.mark.parametrize("shape", [(5, 4, 4), (3, 40, 36), (200, 8, 8), (50, 1, 16)])
def test_batch_array_is_accepted(shape):
    assert len(list(load_images(np.zeros(shape)))) == shape[0]


def test_expected_channels_reach_files_and_arrays(tmp_path):
    hj.write_image(path := tmp_path / "mass/a.png", COLOUR)
    channels_first = xr.DataArray(np.moveaxis(COLOUR, 2, 0), dims=("channel", "y", "x"))
    for images in (hj.read_dataset(tmp_path).images, [path], [path, COLOUR], COLOUR[None], [channels_first]):
        np.testing.assert_array_equal(next(load_images(images, channels=3)), COLOUR)
    np.testing.assert_array_equal(make_sequence([path], channels=3)[0], COLOUR)
    with pytest.raises(ValueError, match=r"\(rows, columns, 3\)"):
        list(load_images([SHALLOW], channels=3))


def test_series_is_indexed_by_position(tmp_path):
    for value in (0, 1):
        hj.write_image(tmp_path / f"{value}.png", np.full((4, 4), value, np.uint8))
    images = make_sequence(pd.Series([tmp_path / "0.png", tmp_path / "1.png"], index=[1, 0]))
    assert [images[index][0, 0] for index in (0, 1)] == [0, 1]


def test_centres_are_read_by_column_name_and_position():
    assert check_centres(pd.DataFrame({"col": [2], "row": [1]}, index=[5])).tolist() == [[1, 2]]
    assert check_centres(pd.Series([(1, 2), (3, 4)], index=[1, 0])).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match="image 1"):
        check_centres(np.ma.masked_equal([[1, 2], [3, 0]], 0))
