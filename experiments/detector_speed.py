"""Time and peak memory of a shipped detector on full-size DICOM films, from the file to the marks."""

import time

import numpy as np
from common import get_peak_gigabytes, list_films, parse_arguments

import hipjax as hj

options = parse_arguments(__doc__, detector="masses")
detector, times = hj.pretrained(options.detector), []
for path in [list_films("train")[0], *list_films("train"), *list_films("test")]:
    started = time.perf_counter()
    hj.detect(detector, path)
    times.append(time.perf_counter() - started)
print(f"first call {times[0]:.1f} s; warm, median {np.median(times[1:]):.2f} s and at most {max(times[1:]):.2f} s")
print(f"peak memory {get_peak_gigabytes():.2f} GB")
