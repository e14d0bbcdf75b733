"""What the machine offers, found without starting a framework."""

from pathlib import Path


def cpu_has_bfloat16() -> bool:
    """Tell whether the CPU multiplies bfloat16 itself. Emulated, it is several times slower than float32."""
    description = Path("/proc/cpuinfo")
    return description.exists() and "avx512_bf16" in description.read_text()
