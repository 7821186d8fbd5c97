"""All uses of numba's private API, for which `pyproject.toml` caps numba's version.

Most of this module replaces numba's disk cache, which has three defects:

- It ignores a read-only cache, such as the one built into a container image.
- It raises an error if no cache directory is writable.
- It checks only a kernel's own source file. After an upgrade it can load a kernel that still
  contains outdated code and constants from other files.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from inspect import isfunction
from numbers import Number
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import caching, cgutils, event
from numba.core.runtime import rtsys
from numba.extending import intrinsic
from numpy.typing import NDArray

from athena_analytics.runtime import progress

type Function = Callable[..., Any]

# The arguments of `llvm.prefetch` that follow the address.
_PREFETCH_FOR_READ = 0
_PREFETCH_MAX_LOCALITY = 3
_PREFETCH_DATA_CACHE = 1


def compile_lazily(function: Function, *, is_leaf: bool) -> Function:
    """Return a numba dispatcher that compiles `function` on its first call and caches it on disk.

    If `is_leaf`, the function is inlined into its callers and does no reference counting.
    """
    options = {"_nrt": False, "forceinline": True} if is_leaf else {}
    # The C wrapper takes time to compile, and is only needed to pass a kernel as an argument.
    options["no_cfunc_wrapper"] = True
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    dispatcher._cache = _KernelCache(function)  # `cache=True` sets this to numba's own class.
    return dispatcher  # type: ignore[no-any-return]


class _KernelCache(caching.NullCache):  # type: ignore[misc]
    """Uses numba's cache directory if it is writable, and also reads a read-only installation's."""

    def __init__(self, function: Function) -> None:
        self._caches = []
        with suppress(RuntimeError):  # No cache directory is writable.
            self._caches.append(_DependencyAwareCache(function))
        installed_directory = Path(function.__code__.co_filename).with_name("__pycache__")
        if installed_directory.is_dir() and not os.access(installed_directory, os.W_OK):
            self._caches.append(_InstalledCache(function))

    def load_overload(self, signature: Any, context: Any) -> Any:
        for disk_cache in self._caches:
            with suppress(OSError):
                if compiled := disk_cache.load_overload(signature, context):
                    return compiled
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # A full or read-only disk must not fail this run. The next run compiles the kernel again.
        if self._caches:
            with suppress(OSError):
                self._caches[0].save_overload(signature, compiled)


class _DependencyAwareCache(caching.FunctionCache):  # type: ignore[misc]
    """A cache whose key also covers the constants and kernels that are compiled into a kernel."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base method first imports numba's whole compiler and SciPy, which takes longer than a
        # small run. Kernels over plain arrays need only numba's memory allocator.
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        dependencies = sorted(set(_iterate_dependencies(self._py_func, set())))
        return (*super()._index_key(signature, codegen), *dependencies)


class _InstalledLocator(caching.InTreeCacheLocator):  # type: ignore[misc]
    def ensure_cache_path(self) -> None:
        """Skip the base class's write test, because an installed cache may be read-only."""


class _InstalledCacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_InstalledLocator,)


class _InstalledCache(_DependencyAwareCache):
    """The read-only cache in the `__pycache__` directory beside a kernel's source file."""

    _impl_class = _InstalledCacheImpl


def _iterate_dependencies(function: Function, visited: set[Function]) -> Iterator[str]:
    """Yield the numeric globals of `function` and the file digests of its callees, recursively.

    Functions in `visited` are skipped, and `function` is added to it.
    """
    visited.add(function)
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, Number):
            yield f"{name}={value}"
            continue
        callee = getattr(value, "__wrapped__", None)
        if isfunction(callee) and callee not in visited:
            yield _hash_file(callee.__code__.co_filename)
            yield from _iterate_dependencies(callee, visited)


@cache
def _hash_file(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _define_prefetch(_typing_context: Any, array_type: Any, index_type: Any) -> Any:
    """Return the signature and the code generator of the `prefetch` intrinsic."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(array_type)(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], index_type, numba.types.intp)
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        int32 = cgutils.int32_t
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        flags = (_PREFETCH_FOR_READ, _PREFETCH_MAX_LOCALITY, _PREFETCH_DATA_CACHE)
        builder.call(function, [address, *map(int32, flags)])
        return context.get_dummy_value()

    return numba.types.void(array_type, index_type), generate_code


# In a kernel, `prefetch(array, index)` starts loading `array[index]` of a contiguous array into the
# CPU cache, so that several cache misses overlap. An out-of-range index is safe.
prefetch: Callable[[NDArray[Any], Any], None] = intrinsic(_define_prefetch)


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Records the compilations in progress, so that a run can report that it waits for one."""

    def on_start(self, compilation: event.Event) -> None:
        progress.active_compilations.append(compilation)

    def on_end(self, _: event.Event) -> None:
        progress.active_compilations.pop()


event.register("numba:compile", _CompilationListener())
