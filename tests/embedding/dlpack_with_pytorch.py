#!/usr/bin/env python3
"""Passes tensors between PyTorch and Tenon through DLPack, in both directions and with both of its structs."""

import argparse
import ctypes
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

POINTER = ctypes.c_void_p
NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
USED_NAMES = {False: b"used_dltensor", True: b"used_dltensor_versioned"}
DTYPES = ["bool", "uint8", "int32", "uint32", "int64", "float16", "bfloat16", "float32", "float64"]
DTYPES += ["complex64", "complex128"]


def python_function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = python_function("PyCapsule_New", ctypes.py_object, POINTER, ctypes.c_char_p, POINTER)
capsule_pointer = python_function("PyCapsule_GetPointer", POINTER, ctypes.py_object, ctypes.c_char_p)
rename_capsule = python_function("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)


class Peer:
    """A Tenon session behind dlpack_peer.cpp."""

    def __init__(self, library: Path, device: str, versioned: bool) -> None:
        self.library = ctypes.CDLL(str(library.resolve()))
        self.versioned = versioned
        self.tensors: list[POINTER] = []
        self.session = self.call("open", device.encode())

    def call(self, name: str, *arguments: Any) -> POINTER:
        function = getattr(self.library, f"peer_{name}")
        function.restype = POINTER
        result = function(*arguments)
        if result is None:
            self.library.peer_error.restype = ctypes.c_char_p
            raise RuntimeError(self.library.peer_error().decode())
        return POINTER(result)

    def apply(self, name: str, *arguments: Any) -> POINTER:
        self.tensors.append(self.call(name, *arguments))
        return self.tensors[-1]

    def from_torch(self, x: torch.Tensor) -> POINTER:
        # Both libraries are on one stream, so PyTorch is told to order nothing.
        capsule = x.__dlpack__(stream=-1 if x.is_cuda else None, max_version=(1, 0) if self.versioned else None)
        tensor = self.apply("import", POINTER(capsule_pointer(capsule, NAMES[self.versioned])), self.versioned)
        rename_capsule(capsule, USED_NAMES[self.versioned])
        return tensor

    def to_torch(self, x: POINTER) -> torch.Tensor:
        return torch.from_dlpack(new_capsule(self.call("export", x, self.versioned), NAMES[self.versioned], None))

    def drop_tensors(self) -> None:
        while self.tensors:
            self.library.peer_drop(self.tensors.pop())

    def allocated_bytes(self) -> int:
        self.library.peer_allocated_bytes.restype = ctypes.c_size_t
        return self.library.peer_allocated_bytes(self.session)


def check_dtypes_and_layouts(peer: Peer, device: str) -> None:
    for name in DTYPES:
        x = torch.arange(12).reshape(3, 4).to(getattr(torch, name)).to(device)
        for view in (x, x.t(), x[1:, 1::2], x[0].expand(2, 4), x[2, 3], x[:0]):
            ours = peer.from_torch(view)
            back = peer.to_torch(ours)
            assert (back.dtype, back.shape, back.device) == (view.dtype, view.shape, view.device)
            assert view.numel() == 0 or (back.data_ptr(), back.stride()) == (view.data_ptr(), view.stride())
            values = back if view.is_complex() else peer.to_torch(peer.apply("as_float64", ours))
            assert values.tolist() == view.tolist()
        copy = peer.to_torch(peer.apply("copy_and_view", peer.from_torch(x)))
        assert copy.dtype == x.dtype and copy.tolist() == x[1:].t().tolist()
        peer.drop_tensors()


def check_writes_and_order(peer: Peer, device: str) -> None:
    """On a GPU, Tenon's kernels are enqueued while PyTorch's products still run."""
    size = 4096 if device == "cuda" else 8
    x = torch.ones(size, size, device=device)
    ours = peer.from_torch(x)
    for _ in range(5):
        x.copy_(x @ torch.full_like(x, 1 / size) + 1)
        peer.apply("double_in_place", ours)
    assert x.unique().tolist() == [94]
    theirs = peer.apply("copy_and_view", ours)
    peer.to_torch(theirs).fill_(3)
    assert peer.to_torch(peer.apply("double_in_place", theirs)).unique().tolist() == [6]
    peer.drop_tensors()


def check_lifetimes(peer: Peer, device: str) -> None:
    x = torch.ones(4, 4, device=device)
    storage = weakref.ref(x.untyped_storage())
    ours = peer.from_torch(x)
    del x
    assert storage() is not None
    result = peer.to_torch(peer.apply("copy_and_view", ours))
    peer.drop_tensors()
    assert storage() is None
    assert peer.allocated_bytes() > 0 and result.sum().item() == 12
    del result
    assert peer.allocated_bytes() == 0


def check_refusal(peer: Peer, device: str) -> None:
    try:
        peer.from_torch(torch.ones(2, dtype=torch.uint16, device=device))
    except RuntimeError as error:
        assert "no dtype" in str(error)
    else:
        raise AssertionError("a uint16 tensor was taken")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libdlpack_peer.so")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    flags = parser.parse_args()
    stream = torch.cuda.Stream() if flags.device == "cuda" else None
    for versioned in (False, True):
        peer = Peer(flags.library, flags.device, versioned)
        if stream is not None:
            peer.call("use_stream", peer.session, POINTER(stream.cuda_stream))
        with nullcontext() if stream is None else torch.cuda.stream(stream):
            for check in (check_dtypes_and_layouts, check_writes_and_order, check_lifetimes, check_refusal):
                check(peer, flags.device)
        peer.library.peer_close(peer.session)
        print(f"PyTorch {torch.__version__}, {flags.device}, {NAMES[versioned].decode()}: both directions agree")


if __name__ == "__main__":
    main()
