"""A stand-in for the driver's NVML library, with two cards. The second reports no power."""

import subprocess

_SOURCE = """
#include <stdlib.h>
enum { NOT_SUPPORTED = 3, NO_PERMISSION = 4, GPU_IS_LOST = 15 };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) {
  *card = index + 1;
  return index && getenv("LOSE_A_CARD") ? GPU_IS_LOST : 0;
}
int nvmlDeviceGetUtilizationRates(long card, unsigned *rates) { rates[0] = 37; return 0; }
int nvmlDeviceGetMemoryInfo_v2(long card, struct memory *is) { is->total = 4096; is->used = 1024; return 0; }
int nvmlDeviceGetTemperature(long card, int sensor, unsigned *celsius) {
  *celsius = 51;
  return getenv("FORBID_A_READING") ? NO_PERMISSION : 0;
}
int nvmlDeviceGetPowerUsage(long card, unsigned *mw) { *mw = 88500; return card == 2 ? NOT_SUPPORTED : 0; }
"""


def build_nvml(folder):
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=_SOURCE, text=True, check=True
    )
    return library
