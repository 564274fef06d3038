"""Builds the CPU back end. The CUDA kernels ship as source and are compiled on first use."""

import os
import sys
from glob import glob

from setuptools import Extension, find_packages, setup

# Without contraction an expression rounds alike wherever it is inlined: see mad() in csrc/core.h.
POSIX = ["-std=c++17", "-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-pthread"]
WINDOWS = sys.platform == "win32"

setup(
    packages=[
        *find_packages(include=["torch_tigre*"]),
        "torch_tigre.csrc",
        "torch_tigre.csrc.cuda",
    ],
    package_dir={"torch_tigre.csrc": "csrc"},
    package_data={"torch_tigre": ["py.typed"], "": ["*.h", "*.cu"]},
    include_package_data=False,
    ext_modules=[
        Extension(
            "torch_tigre.backends._cpu",
            sources=["csrc/cpu/module.cpp"],
            depends=sorted(glob("csrc/*.h") + glob("csrc/cpu/*.h")),
            define_macros=[("Py_LIMITED_API", "0x030A0000")],
            extra_compile_args=["/std:c++17", "/O2"] if WINDOWS else POSIX,
            extra_link_args=[] if WINDOWS else ["-pthread"],
            py_limited_api=True,
            # Without a C++ compiler the package still serves GPUs. The tests need it to compile.
            optional=not os.environ.get("TORCH_TIGRE_REQUIRE_CPU"),
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
