"""Numerical primitives that exist for XLA's sake: the costliest operations, in the forms fastest on a CPU."""

import functools
import math
import os
from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, PyTree

# Code that takes either runs in JAX when traced, and in NumPy for float64 or for shapes not worth compiling.
AnyArray = Array | np.ndarray

CHECKPOINT_NAME = "saved"
_EXPONENT_BIAS, _MANTISSA_BITS = 127, 23
_MAX_FOLD_COUNT = 16
_MIN_FAST_EXP_SIZE = 2**16  # a smaller array would not repay the longer compilation


def get_namespace(*values: PyTree) -> ModuleType:
    """Return `jax.numpy` if any leaf of `values` is a JAX array, and otherwise `numpy`."""
    # Checking for the abstract `jax.Array` is slow, and the transform asks thousands of times.
    is_jax = (type(leaf) is not np.ndarray and isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values))
    return jnp if any(is_jax) else np


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def is_traced(*values: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def convert_to_float64(values: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), values)


def pad_last_axes(values: AnyArray, shape: tuple[int, ...], fill: int = 0) -> AnyArray:
    """Append `fill` to the last `len(shape)` axes until they have that shape."""
    if (padded_shape := values.shape[: -len(shape)] + shape) == values.shape:
        return values
    if not isinstance(values, np.ndarray):
        return jnp.pad(values, [(0, count) for count in np.subtract(padded_shape, values.shape)], constant_values=fill)
    padded = np.full(padded_shape, fill, values.dtype)  # `np.pad` has too much overhead for small bands
    padded[tuple(map(slice, values.shape))] = values
    return padded


def save_for_backward_pass(values: Array) -> Array:
    """Mark a small result of much work, which a rematerialised backward pass must not compute again."""
    return checkpoint_name(values, CHECKPOINT_NAME)


def materialise_on_cpu(values: Array) -> Array:
    """Compute an elementwise result once. XLA would repeat it in each loop that reads it, which suits only a GPU."""
    return values if has_accelerator() else jax.lax.optimization_barrier(values)


def call_with_auto_sharding(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Call `function`. If an argument lies on a mesh with explicit axes, let the compiler choose the shardings inside.

    JAX would otherwise ask for the output sharding of every reshape, gather and scatter.
    """
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arguments))
    if (mesh := next((mesh for mesh in meshes if mesh.explicit_axes), None)) is None:
        return function(*arguments)
    return jax.sharding.auto_axes(function, out_sharding=jax.NamedSharding(mesh, jax.P()))(*arguments)


@functools.cache
def compile_kernel(kernel: Callable[..., PyTree], static_count: int = 1) -> jax.stages.Wrapped:
    """Return `jax.jit` of a function whose first `static_count` arguments are static. No other `jit` can call it.

    By default XLA limits its loops to 256 bits on a CPU that has wider vectors. It vectorises them before LLVM sees
    them, so LLVM's higher optimisation levels only lengthen the compilation. `XLA_FLAGS` overrides both choices.
    """
    options = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 1}
    options = {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}
    return jax.jit(kernel, static_argnums=range(static_count), compiler_options=None if has_accelerator() else options)


def _select_larger(first: Array, second: AnyArray | np.float32) -> Array:
    """One instruction, where `maximum` takes several to propagate a NaN in either argument. This keeps `first`'s."""
    return jnp.where(first < second, second, first)


def compute_row_maximum(values: Float[Array, "*batch rows n"]) -> Float[Array, "*batch n"]:
    """Return the maximum over `rows`. Folding them first lets XLA fuse most of it with the loop that makes them."""
    fold_count = math.gcd(values.shape[-2], _MAX_FOLD_COUNT)
    if values.size >= _MIN_FAST_EXP_SIZE and values.shape[-2] > _MAX_FOLD_COUNT and not has_accelerator():
        values = functools.reduce(_select_larger, jnp.split(values, fold_count, axis=-2))
    return values.max(-2)


@jax.custom_jvp
def compute_exp_nonpositive(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return `exp(x)` for `x ≤ 0`, as exactly as float32's `x` allows, and on a CPU faster than XLA's `exp`."""
    if x.size < _MIN_FAST_EXP_SIZE or x.dtype != jnp.float32 or has_accelerator():
        return jnp.exp(x)
    power = _select_larger(x * math.log2(math.e), np.float32(-_EXPONENT_BIAS))
    integer = jax.lax.round(power, jax.lax.RoundingMethod.TO_NEAREST_EVEN)
    fraction = power - integer
    square, ln2 = fraction * fraction, math.log(2)
    # Padé's third approximant of 2^fraction is (even + odd) / (even − odd), to within 1e-8.
    even, odd = square * (ln2**2 / 10) + 1, fraction * (square * (ln2**3 / 120) + ln2 / 2)
    # Adding 1.5 · 2^23 leaves an integer in a float's lowest bits, from where it is shifted into the exponent.
    exponent, bits = (
        jax.lax.bitcast_convert_type(value, jnp.int32) for value in (integer + 1.5 * 2**_MANTISSA_BITS, even + odd)
    )
    # XLA rates a division as expensive, like `exp`, so it does not duplicate this into each loop that reads the result.
    return jax.lax.bitcast_convert_type(bits + (exponent << _MANTISSA_BITS), jnp.float32) / (even - odd)


@compute_exp_nonpositive.defjvp
def _compute_exp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = compute_exp_nonpositive(primals[0])
    return result, result * tangents[0]


@jax.custom_jvp
def multiply_matrices(
    matrix: Float[Array, "*batch rows x"], values: Float[Array, "*batch x n"]
) -> Float[Array, "*batch rows n"]:
    return jnp.matmul(matrix, values, precision="highest")


@multiply_matrices.defjvp
def _compute_product_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Apply the product rule to matrices stored transposed, which doubles the speed of XLA's backward pass."""
    (matrix, values), (matrix_tangent, value_tangent) = primals, tangents
    pairs = (matrix_tangent, values), (matrix, value_tangent)
    first, second = (
        jnp.einsum("...xr,...xn->...rn", jax.lax.optimization_barrier(a.mT), b, precision="highest") for a, b in pairs
    )
    return multiply_matrices(matrix, values), first + second


@jax.custom_jvp
def _factorise_traced_qr(matrices: Float[Array, "*batch rows cols"]) -> tuple[Array, Array]:
    return jax.lax.linalg.qr(matrices, full_matrices=False)


@_factorise_traced_qr.defjvp
def _compute_qr_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[PyTree, PyTree]:
    with jax.default_matmul_precision("highest"):
        return jax.jvp(_factorise_traced_qr.fun, primals, tangents)


def factorise_qr(matrices: Float[AnyArray, "*batch rows cols"]) -> tuple[AnyArray, AnyArray]:
    """Return the reduced QR factors. Unlike JAX's own, their derivative multiplies at full precision."""
    return np.linalg.qr(matrices) if isinstance(matrices, np.ndarray) else _factorise_traced_qr(matrices)


def multiply_batched(
    a: Float[AnyArray, "batch *rows inner"], b: Float[AnyArray, "batch inner cols"]
) -> Float[AnyArray, "batch *rows cols"]:
    """Multiply at full precision. For NumPy arrays, `rows` must be one axis."""
    return a @ b if get_namespace(a, b) is np else jnp.einsum("k...i,kic->k...c", a, b, precision="highest")
