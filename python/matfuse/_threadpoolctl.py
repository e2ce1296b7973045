"""Lets threadpoolctl, where it is installed, see and limit our threads."""

import ctypes

from matfuse import _native

MOST_THREADS = 256  # MF_MAX_THREADS


def register() -> None:
    try:
        import threadpoolctl
    except ImportError:
        return
    if not hasattr(threadpoolctl, "register"):  # before 3.2
        return

    class Extension(threadpoolctl.LibController):  # type: ignore[misc]
        """The package's own copy of the library."""

        user_api = "blas"  # which is what callers limit when they run products side by side
        internal_api = "matfuse"
        filename_prefixes = ("_native.",)
        check_symbols = ("matfuse_extension",)
        get_num_threads = staticmethod(_native.get_num_threads)
        set_num_threads = staticmethod(lambda count: _native.set_num_threads(_clamp(count)))

        def get_version(self) -> str:
            return _native.__version__

    class Library(threadpoolctl.LibController):  # type: ignore[misc]
        """A libmatfuse.so in the process, as under libmatfuse_blas.so. It has a pool of its own."""

        user_api = "blas"
        internal_api = "matfuse"
        filename_prefixes = ("libmatfuse.so",)
        check_symbols = ("mf_get_num_threads",)

        def get_num_threads(self) -> int:
            return int(self.dynlib.mf_get_num_threads())

        def set_num_threads(self, count: int) -> None:
            self.dynlib.mf_set_num_threads(_clamp(count))

        def get_version(self) -> str:
            self.dynlib.mf_version.restype = ctypes.c_char_p
            return str(self.dynlib.mf_version().decode())

    threadpoolctl.register(Extension)
    threadpoolctl.register(Library)


def _clamp(count: int) -> int:
    """A limit is for all libraries at once, so one past ours is no error."""
    return max(0, min(count, MOST_THREADS))
