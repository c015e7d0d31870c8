"""Ordered parallel mapping in bounded memory."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import threadpoolctl

_MAX_THREADS = 8


class _SerialBlas(contextlib.ContextDecorator):
    """Limits BLAS to one thread while any caller is inside: idle BLAS threads spin, and starve the worker threads."""

    def __init__(self) -> None:
        self._lock, self._caller_count = threading.Lock(), 0

    @functools.cached_property
    def _libraries(self) -> threadpoolctl.ThreadpoolController:
        return threadpoolctl.ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._caller_count:
                self._limit = self._libraries.limit(limits=1)
            self._caller_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._caller_count -= 1
            if not self._caller_count:
                self._limit.restore_original_limits()


serial_blas = _SerialBlas()


def map_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    stop_event: threading.Event | None = None,
    buffer_size: int = 2 * _MAX_THREADS,
) -> Iterator[Result]:
    """Map in order, up to `buffer_size` items ahead. XLA cannot spread cache-sized blocks over cores, but threads can.

    `stop_event` is set on exit, so that long calls can return early after an error or an interrupt.
    """
    worker_count = min(os.process_cpu_count() or 1, _MAX_THREADS)
    pool = ThreadPoolExecutor(worker_count)
    try:
        yield from pool.map(function, items, buffersize=min(buffer_size, 2 * worker_count))
    finally:
        if stop_event is not None:
            stop_event.set()
        pool.shutdown(cancel_futures=True)
