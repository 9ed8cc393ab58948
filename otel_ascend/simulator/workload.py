"""The kernels of one step of a data-parallel transformer with a sharded optimizer.

Operators, their order and their durations follow a profile of a 28-layer language model on
Ascend devices under CANN 8.3. Collectives are sized to the step, so that any length is healthy.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from otel_ascend.records import Floats, Ints


class Operator(NamedTuple):
    type: str
    name: str
    core: str  # empty for a collective


_CUBE, _VECTOR, _MIXED_CUBE, _MIXED_VECTOR = "AICORE", "AIVEC", "MIX_AIC", "MIX_AIV"
# A kernel's name is `<API>_<implementation>_<type>`, or its type alone.
_COMPUTE = {
    "Add": ("aclnnAdd_AddAiCore_", _VECTOR),
    "ApplyAdamWV2": ("aclnnApplyAdamWV2_ApplyAdamWV2_", _VECTOR),
    "Cast": ("aclnnCast_CastAiCore_", _VECTOR),
    "ConcatD": ("aclnnCat_ConcatD_", _VECTOR),
    "Cos": ("aclnnCos_CosAiCore_", _VECTOR),
    "FlashAttentionScore": ("aclnnFlashAttentionScore_FlashAttentionScore_", _MIXED_CUBE),
    "FlashAttentionScoreGrad": (
        "aclnnFlashAttentionScoreGrad_FlashAttentionScoreGrad_",
        _MIXED_CUBE,
    ),
    "LpNormV2": ("aclnnLinalgVectorNorm_LpNormV2_", _MIXED_VECTOR),
    "MatMulV2": ("aclnnMatmul_MatMulCommon_", _CUBE),
    "MatMulV3": ("aclnnMatmul_MatMulV3Common_", _CUBE),
    "Mul": ("aclnnMuls_MulAiCore_", _VECTOR),
    "Pows": ("aclnnPowTensorScalar_PowsAiCore_", _VECTOR),
    "RmsNorm": ("", _VECTOR),
    "RmsNormGrad": ("", _MIXED_VECTOR),
    "RotaryPositionEmbedding": ("", _VECTOR),
    "RotaryPositionEmbeddingGrad": ("", _VECTOR),
    "Sin": ("aclnnSin_SinAiCore_", _VECTOR),
    "Slice": ("aclnnContiguous_SliceAiCore_", _VECTOR),
    "Sub": ("aclnnSubs_SubAiCore_", _VECTOR),
    "SwiGlu": ("", _VECTOR),
    "SwiGluGrad": ("", _VECTOR),
    "TensorMove": ("aclnnCat_TensorMoveAiCore_", _VECTOR),
    "ZerosLike": ("aclnnInplaceZero_ZerosLikeAiCore_", _VECTOR),
}
_COLLECTIVES = ("hcom_reduceScatter_", "hcom_allReduce_", "hcom_allGather_")
OPERATORS = (
    *(Operator(kind, prefix + kind, core) for kind, (prefix, core) in _COMPUTE.items()),
    *(Operator(name, name, "") for name in _COLLECTIVES),
)
INDEX = {operator.type: index for index, operator in enumerate(OPERATORS)}
REDUCE_SCATTER, ALL_REDUCE, ALL_GATHER = (INDEX[name] for name in _COLLECTIVES)

# One layer's kernels in each part of a step, as type:microseconds.
FORWARD, BACKWARD, NORM, OPTIMIZER = range(4)
_ROTARY = "Cos:16 Mul:9 Cast:7 Sin:15 Mul:7 Cast:3"
_LAYER = {
    FORWARD: f"""
        RmsNorm:26 MatMulV3:165 Slice:30 RmsNorm:44 Slice:13 RmsNorm:25
        {_ROTARY} RotaryPositionEmbedding:62 TensorMove:20
        {_ROTARY} RotaryPositionEmbedding:37 TensorMove:11
        Slice:42 FlashAttentionScore:883 MatMulV3:93 Add:32
        RmsNorm:36 MatMulV3:238 SwiGlu:60 MatMulV3:131 Add:31""",
    BACKWARD: """
        MatMulV3:127 MatMulV3:186 Add:45 SwiGluGrad:225 MatMulV3:278 MatMulV3:290 Add:60
        RmsNormGrad:113 Cast:1 Add:22 Add:2 MatMulV3:80 MatMulV3:126 Add:29
        FlashAttentionScoreGrad:2255 RotaryPositionEmbeddingGrad:41 ZerosLike:12 Add:15
        RotaryPositionEmbeddingGrad:61 ZerosLike:14 Add:18 Slice:49
        RmsNormGrad:93 Cast:1 Add:2 RmsNormGrad:145 Cast:1 Add:2 ConcatD:60
        MatMulV2:170 MatMulV2:190 Add:46 RmsNormGrad:110 Cast:1 Add:31 Add:2""",
    NORM: "LpNormV2:58 Pows:2 LpNormV2:58 Pows:2",
    OPTIMIZER: "Mul:8 Sub:3 ApplyAdamWV2:159 Mul:8 Sub:3 ApplyAdamWV2:159",
}

_BUCKETS = 4
_SCATTER_SHARE, _GATHER_SHARE = 0.12, 0.05  # of the step's computing
_NORM_REDUCE_NS = 20_000
_LINK_BYTES_PER_NS = 20


@dataclass(frozen=True)
class Workload:
    """A step's kernels in the order of launch."""

    operator: Ints
    part: Ints
    duration_ns: Floats  # of a collective: the transfer, once all ranks have arrived

    def __len__(self) -> int:
        return len(self.operator)

    @property
    def collective(self) -> Ints:
        return np.flatnonzero(self.operator >= REDUCE_SCATTER)

    @property
    def collective_bytes(self) -> Ints:
        rows = self.collective
        sizes = (self.duration_ns[rows] * _LINK_BYTES_PER_NS).astype(np.int64) & -4
        return np.where(self.operator[rows] == ALL_REDUCE, 4, sizes)

    def first_of(self, part: int) -> int:
        return int(np.searchsorted(self.part, part))


def _layers(kernels: int) -> Workload:
    """Enough layers for this many compute kernels, less the shortest of any surplus."""
    tables = [
        np.array(
            [(INDEX[kind], part, int(us) * 1000) for kind, us in (w.split(":") for w in words)]
        )
        for part, text in _LAYER.items()
        for words in [text.split()]
    ]
    layers = -(-kernels // sum(map(len, tables)))
    rows = np.concatenate([np.tile(table, (layers, 1)) for table in tables])
    kept = np.sort(np.argsort(-rows[:, 2], kind="stable")[:kernels])
    operator, part, duration = rows[kept].T
    return Workload(operator, part, duration.astype(float))


def plan(kernels: int, ranks: int) -> Workload:
    """Exactly `kernels` kernels. A lone rank has no collectives, and a tiny step has fewer."""
    collectives = min(_BUCKETS + 2, -(-(kernels - 1) // 5)) if ranks > 1 else 0
    compute = _layers(kernels - collectives)
    total = compute.duration_ns.sum()
    buckets = max(collectives - 2, 0)
    backward, norm, optimizer = (compute.first_of(part) for part in (BACKWARD, NORM, OPTIMIZER))
    added: list[tuple[int, int, int, float]] = [
        (place, REDUCE_SCATTER, BACKWARD, total * _SCATTER_SHARE / buckets)
        for place in np.linspace(backward, norm, buckets + 1)[1:].astype(int)
    ]
    added += [
        (optimizer, ALL_REDUCE, NORM, _NORM_REDUCE_NS),
        (len(compute), ALL_GATHER, OPTIMIZER, total * _GATHER_SHARE),
    ][:collectives]
    if not added:
        return compute
    place, operator, part, duration = zip(*added, strict=True)
    return Workload(
        np.insert(compute.operator, place, operator),
        np.insert(compute.part, place, part),
        np.insert(compute.duration_ns, place, duration),
    )
