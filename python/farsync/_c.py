"""farsync.h, as ctypes declares it. A call into the library releases the GIL."""

import ctypes
import enum
import functools
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

from farsync import _files
from farsync._errors import Error

SAMPLES_UNKNOWN = -1

Status = enum.IntEnum("Status", "OK FAILED BAD_INPUT INTERRUPTED STOPPED", start=0)
DType = enum.IntEnum("DType", "F32 BF16 F16 F64 I64 I32 I16 I8 U8 BOOL", start=0)
Device = enum.IntEnum("Device", "CPU CUDA", start=0)
Kind = enum.IntEnum("Kind", "TRAINED AVERAGED BUFFER FROZEN LOCAL", start=0)
Reduction = enum.IntEnum("Reduction", "SUM MEAN MIN MAX", start=0)

Interrupted = ctypes.CFUNCTYPE(c_int, c_void_p)


class _Sized(ctypes.Structure):
    def __init__(self, **fields: object) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **fields)


class Options(_Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("coordinator", c_char_p),
        ("region", c_char_p),
        ("rank", c_int),
        ("rank_count", c_int),
        ("interrupted", Interrupted),
        ("context", c_void_p),
        ("state_dir", c_char_p),
    )


class Place(_Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("region", c_char_p),
        ("region_index", c_int),
        ("region_count", c_int),
        ("rank", c_int),
        ("rank_count", c_int),
    )


class Tensor(_Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("data", c_void_p),
        ("dtype", c_int),
        ("kind", c_int),
        ("dimensions", c_int),
        ("shape", POINTER(c_int64)),
        ("slice_offset", POINTER(c_int64)),
        ("slice_shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("part", c_char_p),
        ("aliases", POINTER(c_char_p)),
        ("device", c_int),
        ("stream", c_void_p),
        ("device_index", c_int),
    )


class _State(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("directory", c_char_p),
        ("step", c_int64),
        ("rank_count", c_int),
        ("exact", c_int),
    )


class ToSave(_State):
    pass


class ToLoad(_State):
    pass


Save = ctypes.CFUNCTYPE(c_void_p, ctypes.py_object, POINTER(ToSave))
Load = ctypes.CFUNCTYPE(c_void_p, ctypes.py_object, POINTER(ToLoad))
Reset = ctypes.CFUNCTYPE(c_void_p, ctypes.py_object)


class Hooks(_Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("save", Save),
        ("load", Load),
        ("reset", Reset),
        ("context", ctypes.py_object),
    )


class Stats(_Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("round", c_int64),
        ("digest", c_uint64),
        ("bytes_sent", c_uint64),
        ("bytes_received", c_uint64),
        ("seconds_in_flight", c_double),
        ("seconds_waited", c_double),
        ("utilization", c_double),
    )


class Buffer(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("count", c_int64),
        ("dtype", c_int),
        ("device", c_int),
        ("stream", c_void_p),
        ("device_index", c_int),
    )


# Each function's result, and then its arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "open": (c_int, POINTER(Options), POINTER(c_void_p)),
    "fail": (c_int, c_void_p, c_char_p),
    "close": (None, c_void_p),
    "get_place": (c_int, c_void_p, POINTER(Place)),
    "seed": (c_int, c_void_p, c_uint64, c_int, POINTER(c_uint64)),
    "data_shard": (c_int, c_void_p, c_int, c_int, POINTER(c_int64), POINTER(c_int64)),
    "add_tensor": (c_int, c_void_p, POINTER(Tensor)),
    "move_tensor": (c_int, c_void_p, POINTER(Tensor)),
    "set_hooks": (c_int, c_void_p, POINTER(Hooks)),
    "join": (c_int, c_void_p, c_int64),
    "set_stream": (c_int, c_void_p, c_void_p),
    "is_due": (c_int, c_void_p),
    "advance": (c_int, c_void_p, c_int64),
    "drain": (None, c_void_p),
    "step": (c_int64, c_void_p),
    "report": (c_int, c_void_p, c_char_p, c_double),
    "enter_anchor": (c_int, c_void_p),
    "leave_anchor": (c_int, c_void_p),
    "finish": (c_int, c_void_p),
    "get_stats": (c_int, c_void_p, POINTER(Stats)),
    "all_reduce": (c_int, c_void_p, Buffer, c_int, POINTER(c_void_p)),
    "broadcast": (c_int, c_void_p, Buffer, c_int, POINTER(c_void_p)),
    "wait": (c_int, c_void_p),
}


def text(name: str) -> bytes:
    if "\0" in name:
        raise Error(f"the name {name!r} has a NUL character")
    return name.encode(errors="surrogatepass")  # The library refuses what is not UTF-8.


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(_files.library()))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, f"farsync_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded
