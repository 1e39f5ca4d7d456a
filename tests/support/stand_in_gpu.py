"""A STUB of the CUDA driver, and a STAND-IN for classic TensorRT, for child processes.

They show that our calls fit together and that faults are explained. They show nothing about real hardware.
"""

import shutil
import subprocess
from pathlib import Path

import pytest

# Its "GPU memory" is the process's own, and each pair of events is 0.25 ms apart.
DRIVER = """
#include <stdlib.h>
#include <string.h>
static int number(const char* name) { return atoi(getenv(name)); }
int cuInit(int flags) { return 0; }
int cuDeviceGet(int* device, int index) { *device = 0; return 0; }
int cuDeviceGetName(char* name, int size, int device) { strcpy(name, getenv("STUB_GPU")); return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
    *value = which == 75 ? number("STUB_CAPABILITY") / 10 : number("STUB_CAPABILITY") % 10; return 0;
}
int cuDriverGetVersion(int* version) { *version = number("STUB_CUDA"); return 0; }
int cuDevicePrimaryCtxRetain(void** context, int device) { *context = &context; return 0; }
int cuCtxSetCurrent(void* context) { return 0; }
int cuStreamCreate(void** stream, int flags) { *stream = malloc(1); return 0; }
int cuEventCreate(void** event, int flags) { *event = calloc(1, 1); return 0; }
int cuEventRecord(char* event, void* stream) { *event = 1; return 0; }
int cuEventSynchronize(char* event) { return 0; }
int cuEventElapsedTime(float* ms, char* start, char* end) { *ms = 0.25; return *start && *end ? 0 : 400; }
int cuMemAlloc_v2(void** address, size_t size) { *address = malloc(size); return size > 1000000 ? 2 : size ? 0 : 1; }
int cuMemFree_v2(void* address) { free(address); return 0; }
int cuMemcpyHtoD_v2(void* to, void* from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoH_v2(void* to, void* from, size_t size) { memcpy(to, from, size); return 0; }
"""


class StandIns:
    def __init__(self, folder, monkeypatch):
        self._folder, self._monkeypatch = folder, monkeypatch
        folder.mkdir()
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", str(folder))

    def gpu(self, name="Stub GPU", capability=86, cuda=13000):
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")
        library = self._folder / "libcuda.so.1"
        if not library.exists():
            subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=DRIVER, text=True, check=True)
        values = {"LD_LIBRARY_PATH": self._folder, "STUB_GPU": name, "STUB_CAPABILITY": capability, "STUB_CUDA": cuda}
        for variable, value in values.items():
            self._monkeypatch.setenv(variable, str(value))

    def classic(self, code=None, **faults):
        """Install the stand-in, or other code, as `tensorrt`. `faults` become its environment variables."""
        stand_in = Path(__file__).with_name("stand_in_tensorrt.py").read_text()
        (self._folder / "tensorrt.py").write_text(stand_in if code is None else code)
        self._monkeypatch.syspath_prepend(self._folder)  # which forgets the folder's old listing
        for name, value in faults.items():
            self._monkeypatch.setenv(f"STAND_IN_{name.upper()}", value)
