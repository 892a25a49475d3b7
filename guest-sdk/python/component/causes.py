"""Why a package cannot work in a job, in words for the job's author."""

import re
from collections.abc import Collection


class UnusableError(Exception):
    """A package cannot be installed for WASI. The message is the cause."""


# Tools that a package's build may not ask for. Refusing them saves a long build that would fail anyway.
REFUSED_BUILD_TOOLS = {
    "maturin": "it is written in Rust, and only C, C++ and Cython are compiled",
    "setuptools-rust": "it is written in Rust, and only C, C++ and Cython are compiled",
    "scikit-build": "it is built with CMake, which is not supported",
    "scikit-build-core": "it is built with CMake, which is not supported",
    # The build would get the headers of this machine's NumPy, in which a `long` has 64 bits.
    "numpy": "it is compiled against NumPy's C API, which is not supported",
}

# Features that WASI lacks, each with a pattern for the functions and headers that need it.
_LACKING = {
    "threads": r"omp\.h|omp_\w+|__kmpc_\w+|pthread_\w+|thrd_\w+|sem_\w+",
    "sockets": r"netdb\.h|socket|socketpair|connect|bind|listen|[gs]etsockopt|getaddrinfo|gethostby\w+",
    "processes or signals": r"sys/wait\.h|v?fork|exec[lv]\w*|waitpid|popen|system|pipe2?|kill|sig[a-z]+",
}


def of_missing_symbols(module: str, names: Collection[str]) -> str:
    listed = ", ".join(sorted(names)[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    return _needs(names) or f"it has a module, {module}, that needs symbols which the runtime lacks: {listed}"


def of_failed_build(log: str) -> str:
    """`log` is the output of pip, with that of the build and the compiler."""
    for tool, reason in REFUSED_BUILD_TOOLS.items():
        if f"(constraint) {tool}<0" in log:
            return reason
    headers = re.findall(r"fatal error: '(.+?)' file not found", log)
    if cause := _needs([*headers, *re.findall(r"error: .*undeclared (?:function|identifier) '(\w+)'", log)]):
        return cause
    if missing := headers or re.findall(r"unable to find library (-l\S+)", log):
        return f"it needs a system library or header that WASI does not have ({missing[0]})"
    if "Setjmp/longjmp support" in log:
        return "it needs setjmp, which the runtime does not have"
    errors = re.findall(r"^\s*(.*(?:error|Error|ERROR): .*)", log, re.MULTILINE) or log.splitlines()[-1:]
    return "it failed to build: " + "".join(errors[:1])[:300]


def _needs(names: Collection[str]) -> str | None:
    for feature, pattern in _LACKING.items():
        for name in sorted(names):
            if re.fullmatch(pattern, name):
                return f"it needs {feature} ({name}), which a job does not have"
    return None
