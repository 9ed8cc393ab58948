"""How a job under test drives the stand-in libraries. Calls hold the GIL, as PyTorch's may."""

import ctypes
import functools
import os
from ctypes import c_char_p, c_size_t, c_uint32, c_uint64, c_void_p

_SIGNATURES = {
    "kernel": (c_char_p, c_uint32, c_uint64),
    "kernels": (c_void_p, c_size_t, c_size_t, c_uint64),
    "host_call": (c_char_p, c_uint64),
    "replay": (c_char_p, c_uint64, c_uint64),
    "mistimed": (c_char_p, c_uint64, c_uint64),
    "collective": (c_uint64, c_uint64),
    "mark": (c_uint32, c_uint64, c_char_p, c_char_p, c_uint32),
    "subscribe": (),
    "launch": (c_char_p, c_char_p, c_uint32),
    "bare_launch": (c_char_p, c_uint32),
}
lasting = functools.cache(str.encode)


def library(name):
    return ctypes.PyDLL(f"{os.environ['ASCEND_HOME_PATH']}/lib64/lib{name}.so")


@functools.cache
def __getattr__(name):
    if name not in _SIGNATURES:
        raise AttributeError(name)
    function = library("profapi" if "launch" in name else "mspti")[f"standin_{name}"]
    function.argtypes, function.restype = _SIGNATURES[name], c_uint64
    return lambda *values: function(*(lasting(v) if isinstance(v, str) else v for v in values))


def name_table(names):
    return (c_char_p * len(names))(*map(lasting, names))
