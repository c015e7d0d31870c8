"""Denoising, inpainting and up-sampling against BM3D, scikit-image and bicubic interpolation, as PSNR in dB.

`--sets set12 --parts bm3d` runs only the comparison with BM3D, which needs the PyPI package `bm3d`.
"""

import collections
import dataclasses
import functools
import time

import numpy as np
from common import (
    compute_rms_error,
    format_interval,
    get_peak_gigabytes,
    list_films,
    load_or_fit,
    measure_seconds,
    parse_arguments,
    read_images,
    record_rows,
)
from PIL import Image
from scipy import stats
from skimage import restoration

import hipjax as hj

BEST = "for_restoration"
# The training and test directories, the peak value and the noise levels.
SETS = {
    "set12": ("natural/train", "natural/set12", 255, (15, 25, 50)),
    "ddsm-12bit": ("ddsm-12bit/train", "ddsm-12bit/test", 4095, (50,)),
}


def compute_psnrs(degrade_and_restore, images, peak):
    """The function takes a clean image and a seeded generator, so that every method gets the same noise and masks."""
    errors = [
        compute_rms_error(degrade_and_restore(image, np.random.default_rng(seed)), image)
        for seed, image in enumerate(images)
    ]
    return 20 * np.log10(peak / np.array(errors))


def compute_denoising_psnrs(denoise, sigma, images, peak):
    return compute_psnrs(lambda image, rng: denoise(image + rng.normal(0, sigma, image.shape)), images, peak)


def remove_network(model):
    return dataclasses.replace(model, score_parameters=None)


def make_denoisers(get_model, sigma):
    return {
        **{name: functools.partial(hj.denoise, get_model(name), sigma=sigma) for name in (BEST, "hmt")},
        "without its network": functools.partial(hj.denoise, remove_network(get_model(BEST)), sigma=sigma),
        "non-local means": lambda x: restoration.denoise_nl_means(x, 5, 6, 0.6 * sigma, sigma=sigma),
        "BayesShrink": lambda x: restoration.denoise_wavelet(x, sigma, "sym4", wavelet_levels=4, rescale_sigma=False),
    }


def compare_with_bm3d(get_model, images, peak, sigmas):
    """Yield mean PSNRs, the 95% t interval of their paired difference over the images, and the ratios of times."""
    import bm3d

    for sigma in sigmas:
        denoisers = {
            BEST: functools.partial(hj.denoise, get_model(BEST), sigma=sigma),
            "BM3D": functools.partial(bm3d.bm3d, sigma_psd=sigma),
        }
        for image in {image.shape: image for image in images}.values():
            denoisers[BEST](image)  # compiles
        psnrs, seconds = {}, {}
        for name, denoise in denoisers.items():
            start_times = np.array([time.perf_counter(), time.process_time()])
            psnrs[name] = compute_denoising_psnrs(denoise, sigma, images, peak)
            seconds[name] = [time.perf_counter(), time.process_time()] - start_times
        interval = stats.ttest_rel(psnrs[BEST], psnrs["BM3D"]).confidence_interval()
        yield {
            "task": f"noise {sigma}",
            **{name: values.mean() for name, values in psnrs.items()},
            "difference": np.mean(psnrs[BEST] - psnrs["BM3D"]),
            "difference low": interval.low,
            "difference high": interval.high,
            **dict(zip(["times as fast", "in CPU time"], seconds["BM3D"] / seconds[BEST], strict=True)),
        }


def compare_denoisers(get_model, images, peak, sigmas):
    for sigma in sigmas:
        denoisers = make_denoisers(get_model, sigma)
        if sigma == 25:
            denoisers["sigma estimated"] = functools.partial(hj.denoise, get_model(BEST))
            denoisers["no model"] = functools.partial(hj.denoise, None, sigma=sigma)
        psnrs = {name: compute_denoising_psnrs(f, sigma, images, peak).mean() for name, f in denoisers.items()}
        yield {"task": f"noise {sigma}"} | psnrs


def compare_interpolators(get_model, images, peak, _):
    def score_inpainting(inpaint):
        def mask_and_inpaint(image, rng):
            missing = rng.random(image.shape) < 0.5
            return inpaint(image * ~missing, missing)

        return compute_psnrs(mask_and_inpaint, images, peak).mean()

    def score_upsampling(upsample):
        return compute_psnrs(lambda x, _: upsample(x.reshape(len(x) // 2, 2, -1, 2).mean((1, 3))), images, peak).mean()

    def resize_bicubic(small):
        return np.asarray(Image.fromarray(small).resize((2 * small.shape[1], 2 * len(small)), Image.BICUBIC))

    for task, score, function, peer in [
        ("inpaint", score_inpainting, hj.inpaint, restoration.inpaint_biharmonic),
        ("upsample", score_upsampling, hj.upsample, resize_bicubic),
    ]:
        models = {BEST: get_model(BEST), "without its network": remove_network(get_model(BEST))}
        psnrs = {name: score(functools.partial(function, model)) for name, model in models.items()}
        yield {"task": task, **psnrs, "peer": score(peer)}


def measure_coverage(get_model, images, *_):
    """Yield the share of unknown pixels within 1 and 2 `uncertainty` of the truth; a Gaussian has 0.68 and 0.95."""
    shares = collections.defaultdict(list)
    for seed, image in enumerate(images):
        crop, missing = image[64:192, 64:192], np.random.default_rng(seed).random((128, 128)) < 0.5
        filled = hj.inpaint(get_model(BEST), crop, missing, samples=8)
        enlarged = hj.upsample(get_model(BEST), crop.reshape(64, 2, 64, 2).mean((1, 3)), samples=8)
        for task, result, mask in [("inpaint", filled, missing), ("upsample", enlarged, np.ones_like(missing))]:
            errors = np.abs(result.image - crop)[mask]
            shares[task].append([np.mean(errors <= factor * result.uncertainty[mask]) for factor in (1, 2)])
    for task, values in shares.items():
        yield {"task": task} | dict(
            zip(["within 1", "within 2"], map(format_interval, np.transpose(values)), strict=True)
        )


def time_film(get_model, *_):
    """A real film, brought to 8 bits for the model, with noise on all of it so that no tile is skipped."""
    film = hj.read_image(list_films("test")[1]) / np.float32(257)
    noisy = film + 25 * np.random.default_rng(0).standard_normal(film.shape, np.float32)
    start_time = time.perf_counter()
    hj.denoise(get_model(BEST), noisy, 25)
    yield {"task": f"film of {film.shape}", "first call": time.perf_counter() - start_time, "GB": get_peak_gigabytes()}


def time_denoisers(get_model, images, *_):
    clean, model = next(image for image in images if image.shape == (512, 512)), get_model(BEST)
    noisy = clean + np.random.default_rng(0).normal(0, 25, clean.shape)
    start_time = time.perf_counter()
    hj.denoise(model, noisy, 25)
    row = {"task": "seconds, 512 x 512", "first call": time.perf_counter() - start_time}
    yield row | {
        name: measure_seconds(functools.partial(f, noisy), 3) for name, f in make_denoisers(get_model, 25).items()
    }


@functools.cache
def load_or_fit_model(training_directory, output_prefix, preset):
    paths = sorted(training_directory.iterdir())
    output_path = output_prefix.with_name(f"{output_prefix.name}-{preset}.hip")
    return load_or_fit(output_path, hj.graphs.PRESETS[preset](), paths)


PARTS = {
    "speed": time_denoisers,
    "bm3d": compare_with_bm3d,
    "noise": compare_denoisers,
    "gaps": compare_interpolators,
    "coverage": measure_coverage,
    "film": time_film,
}

if __name__ == "__main__":
    options = parse_arguments(__doc__, sets=list(SETS), parts=list(PARTS), images=12, sigmas=[15, 25, 50])
    for name in options.sets:
        training_directory, test_directory, peak, sigmas = SETS[name]
        images = [image.astype(np.float32) for image in read_images(options.data / test_directory)[: options.images]]
        get_model = functools.partial(load_or_fit_model, options.data / training_directory, options.output / name)
        for part in options.parts:
            rows = []
            for row in PARTS[part](get_model, images, peak, [x for x in sigmas if x in options.sigmas]):
                rows.append({"set": name} | row)
                record_rows(rows, options.output / f"restoration-{name}-{part}.csv")
