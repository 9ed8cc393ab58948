"""Builds the native shim: a plain shared library, which any Python or none can load."""

import sys
from glob import glob

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

NATIVE = "otel_ascend/bridge/native"


class BuildShim(build_ext):
    def get_ext_filename(self, fullname):
        return fullname.replace(".", "/") + ".so"

    def build_extension(self, ext):
        try:
            super().build_extension(ext)
        except (CCompilerError, ExecError, PlatformError) as error:
            print(
                f"otel-ascend: the native shim was not built ({error}). It needs a C23 compiler."
                " All but --device-trace and reporter calls from C will work without it.",
                file=sys.stderr,
            )


class AnyPythonWheel(bdist_wheel):
    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[
        Extension(
            "otel_ascend.bridge.native.libotel_ascend",
            sorted(glob(f"{NATIVE}/*.c")),
            depends=sorted(glob(f"{NATIVE}/*.h")),
            libraries=["dl", "pthread"],
            extra_compile_args=["-std=gnu23", "-O2", "-fvisibility=hidden"],
            # Vendor libraries keep pointers to our functions, so it must never be unloaded.
            extra_link_args=["-Wl,-soname,libotel_ascend.so,-z,nodelete"],
            optional=True,
        )
    ],
    cmdclass={"build_ext": BuildShim, "bdist_wheel": AnyPythonWheel},
)
