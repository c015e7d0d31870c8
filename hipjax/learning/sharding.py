"""The E-step over several devices and hosts.

In each round every device takes one chunk of trees, and `psum` adds their statistics. A host that has run out of
images sends chunks of weight zero until all have. Every host then takes the same M-step.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, PyTree

from hipjax.learning import statistics
from hipjax.learning.statistics import ChunkSums
from hipjax.model.batching.chunks import Chunk, build_chunk_layout
from hipjax.model.batching.terms import TermCache
from hipjax.model.engine.forest import Forest, LevelFeatures, assemble_forest
from hipjax.model.engine.parameters import LayerTerms
from hipjax.model.graph import Graph

_AXIS = "chunks"
_REPLICATED, _SHARDED = PartitionSpec(), PartitionSpec(_AXIS)  # the devices' arrays are joined along their first axis


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compute_round(mesh: Mesh, graph: Graph, terms: list[LayerTerms], sharded: PyTree) -> tuple[PyTree, PyTree]:
    def compute_shard(terms: list[LayerTerms], sharded: PyTree) -> tuple[PyTree, PyTree]:
        edge_weights, forest, tree_weights = sharded
        terms = [layer._replace(edge_weights=weights) for layer, weights in zip(terms, edge_weights, strict=True)]
        log_terms, sums, edge_sums = statistics.compute_sums(graph, terms, forest, tree_weights)
        return jax.lax.psum(sums, _AXIS), (log_terms, edge_sums)

    specs = _REPLICATED, _SHARDED
    return jax.shard_map(compute_shard, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=False)(terms, sharded)


def _count_edge_groups(chunk: Chunk) -> int:
    return max(len(nodes.edges.indices) if nodes.edges else 0 for nodes in chunk.forest)


def _regroup_edges(graph: Graph, chunk: Chunk, group_count: int) -> Forest:
    features = [LevelFeatures(nodes.features, nodes.zones) for nodes in chunk.forest]
    return assemble_forest(features, build_chunk_layout(graph, chunk.extents, group_count))


def _get_shard(device: jax.Device, values: Array) -> np.ndarray:
    return next(np.asarray(shard.data) for shard in values.addressable_shards if shard.device == device)


class Cluster:
    """The devices that share a fit. With None, JAX's default device works alone."""

    def __init__(self, devices: Sequence[jax.Device] | None) -> None:
        self.mesh = None if devices is None else Mesh(np.array(devices).ravel(), (_AXIS,))
        hosts = [jax.process_index()] if self.mesh is None else [device.process_index for device in self.mesh.devices]
        self._is_local, self._is_one_host = np.equal(hosts, jax.process_index()), set(hosts) == {jax.process_index()}
        if not self._is_one_host and len(set(hosts)) != jax.process_count():
            raise ValueError("devices must be this host's alone, or include some of every host's")
        self.is_leader = bool(self._is_local[0])

    def select_local(self, indices: Int[np.ndarray, " images"]) -> Int[np.ndarray, " local_images"]:
        """Return this host's share of the images, in proportion to its devices."""
        return indices[np.resize(self._is_local, len(indices))]

    def _gather_from_hosts(self, values: PyTree) -> PyTree:
        with jax.enable_x64():
            return multihost_utils.process_allgather(values)

    def sum_over_hosts(self, values: PyTree) -> PyTree:
        """Add float64 arrays over the hosts."""
        return values if self._is_one_host else jax.tree.map(lambda x: x.sum(0), self._gather_from_hosts(values))

    def distribute_chunks(self, chunks: list[Chunk]) -> list[Chunk]:
        """Return the chunks with their features on the devices that will take them."""
        if self.mesh is None:
            return chunks
        return [
            chunk._replace(forest=tuple(x._replace(features=jax.device_put(x.features, device)) for x in chunk.forest))
            for chunk, device in zip(chunks, itertools.cycle(self.mesh.local_devices))
        ]

    def _agree_on_group_count(self, chunks: list[Chunk]) -> int:
        """Return the most edge groups of any host's chunks in this round, or −1 if no host has a chunk left."""
        count = np.array(max(map(_count_edge_groups, chunks), default=-1))
        return int(count if self._is_one_host else self._gather_from_hosts(count).max())

    def sum_in_rounds(
        self,
        graph: Graph,
        term_cache: TermCache,
        chunks: Iterable[Chunk],
        image_weights: Float[np.ndarray, " images"],
        empty_chunk: Chunk,
    ) -> Iterator[ChunkSums]:
        """Yield results that add, over rounds and hosts, to those of all chunks. Only the leader counts the `psum`."""
        mesh, remaining = self.mesh, iter(chunks)
        assert mesh is not None
        devices = mesh.local_devices
        replicate = functools.partial(jax.make_array_from_process_local_data, NamedSharding(mesh, _REPLICATED))
        terms = jax.tree.map(replicate, jax.device_get(term_cache.complete_terms))

        def join_shards(*shards: Array) -> Array:
            shape = (len(shards[0]) * mesh.size, *shards[0].shape[1:])
            on_devices = list(map(jax.device_put, shards, devices, strict=True))
            return jax.make_array_from_single_device_arrays(shape, NamedSharding(mesh, _SHARDED), on_devices)

        batch = list(itertools.islice(remaining, len(devices)))
        while (group_count := self._agree_on_group_count(batch)) >= 0:
            batch += [empty_chunk] * (len(devices) - len(batch))
            forests = [_regroup_edges(graph, chunk, group_count) for chunk in batch]
            weights = [statistics.get_tree_weights(chunk, image_weights) for chunk in batch]
            shards = [
                ([layer.edge_weights for layer in term_cache.get_terms(forest)], forest, x.astype(term_cache.dtype))
                for forest, x in zip(forests, weights, strict=True)
            ]
            sums, sharded = _compute_round(mesh, graph, terms, jax.tree.map(join_shards, *shards))
            batch = list(itertools.islice(remaining, len(devices)))  # read on while the devices work
            local = [jax.tree.map(functools.partial(_get_shard, device), sharded) for device in devices]
            log_likelihood = sum(map(operator.matmul, weights, [x.sum(1, dtype=float) for x, _ in local], strict=True))
            sums = jax.tree.map(lambda x: np.asarray(x) * self.is_leader, sums)
            yield ChunkSums(log_likelihood, sums, list(zip(forests, [x for _, x in local], strict=True)))
