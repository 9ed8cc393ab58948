"""What a kernel's name tells: MSPTI and level 0 profiles give no operator type."""

import re

_COLLECTIVE = re.compile(r"hcom_[A-Za-z]+_?|Hccl[A-Z][A-Za-z]*")
_CARRIERS = ("AivKernel", "AicpuKernel")
# Helper kernels that bear the name of the operator they prepare for.
_HELPER = re.compile(r"(?:^trans_|_)(MemSet|TransData|Cast)(?:_\d+)?$")
# A trailing number counts instances, as in `Add12`, unless it is a version, as in `GatherV2`.
_COUNTED = re.compile(r"(.*?(?:[a-z]V[1-9]|[A-Za-z]))\d*")
_RENAMED = {"atomic": "MemSet", "DSASTATELESSGENBITMASK": "DSAStatelessGenBitMask"}


def is_collective(name: str) -> bool:
    return _COLLECTIVE.match(name) is not None and not carries_collective(name)


def carries_collective(name: str) -> bool:
    """Such a task runs inside a collective. The vendor counts it as neither kind of work."""
    return name.endswith(_CARRIERS)


def operator_type(name: str) -> str:
    """The type as the vendor's profiler would give it, or empty if the name has none."""
    if collective := _COLLECTIVE.match(name):
        return collective[0]
    last = name.rpartition("/")[2].removeprefix("Kernel::KernelLaunch::")
    if helper := _HELPER.search(last):
        return helper[1]
    if last.startswith("aclnn"):  # aclnnAddmm_MatMulCommon_MatMulV2
        return last.rpartition("_")[2].removeprefix("aclnn")
    if last.startswith("te_"):  # te_add_<hash>__kernel0, compiled at run time
        last = last[3:]
    head, *rest = re.split("[-_]", last.lstrip("_"), maxsplit=1)
    if not rest and (counted := _COUNTED.fullmatch(head)):
        head = counted[1]
    return _RENAMED.get(head, head)
