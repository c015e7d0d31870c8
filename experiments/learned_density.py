"""`for_density()` beside `hip()` and lossless JPEG XL, in held-out bits per pixel, with its speed."""

import functools
import time

import imagecodecs
import numpy as np
from common import format_interval, load_or_fit, measure_seconds, parse_arguments, read_training_and_test

import hipjax as hj

options = parse_arguments(__doc__, sets=["berkeley", "ddsm-12bit"], iterations=50)
for name in options.sets:
    training, test = read_training_and_test(options.data, name)
    bits = {
        "JPEG XL": np.array([8 * len(imagecodecs.jpegxl_encode(x, lossless=True, effort=9)) / x.size for x in test])
    }
    for preset, iterations in {"hip": 50, "for_density": options.iterations}.items():
        start_time, path = time.perf_counter(), options.output / f"{name}-{preset}.hip"
        model = load_or_fit(path, hj.graphs.PRESETS[preset](), training, max_iterations=iterations)
        print(f"{name}, {preset}: fitted or loaded in {time.perf_counter() - start_time:.0f} s")
        bits[preset] = hj.bits_per_pixel(model, test, progress=False)
    for method, values in bits.items():
        print(f"  {method}: {values.mean():.3f}; above for_density by {format_interval(values - bits['for_density'])}")
    seconds = measure_seconds(functools.partial(hj.score, model, test[:12], progress=False), 2)
    print(f"  for_density scores {sum(x.size for x in test[:12]) / seconds / 1e6:.2f} megapixels a second", flush=True)
