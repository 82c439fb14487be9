"""The CPU name, energy and peak memory, which psutil does not report on every system."""

import ctypes
import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def get_cpu_name() -> str:
    """Never the hostname, since results are shared."""
    with suppress(OSError, subprocess.CalledProcessError):
        if sys.platform == "darwin":
            return subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        if sys.platform == "win32":
            import winreg

            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
                return winreg.QueryValueEx(key, "ProcessorNameString")[0].strip()
        if match := re.search(r"^(?:model name|Hardware|Model)\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return match[1]
    return platform.processor() or platform.machine()


def read_joules() -> float:
    """The RAPL counter of the CPU packages: 0 if there is none, and NaN if this user may not read it."""
    counters = Path("/sys/class/powercap").glob("intel-rapl:[0-9]/energy_uj")
    with suppress(OSError, ValueError):
        return sum(int(counter.read_text()) for counter in counters) / 1e6
    return float("nan")


def get_peak_rss_mb() -> float:
    if sys.platform == "win32":
        counters, this_process = (ctypes.c_size_t * 9)(), ctypes.c_void_p(-1)  # PROCESS_MEMORY_COUNTERS
        if not ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters)):
            raise ctypes.WinError()
        return counters[1] / 1e6  # PeakWorkingSetSize
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # Here getrusage would count the parent's memory from before the exec.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
