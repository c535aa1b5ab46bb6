"""Naming an AMD GPU for which HIP has no name, so that different products get different targets.

HIP takes its names from libdrm's `amdgpu.ids`, which many container images lack or have in an old version.
"""

from contextlib import suppress
from pathlib import Path

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_AMD_VENDOR_ID = 0x1002
_GENERIC_NAMES = ("", "AMD Radeon Graphics", "AMD Radeon(TM) Graphics")
_UNKNOWN_PRODUCT = "Unnamed AMD GPU"
# By PCI device id, and spelled as in `amdgpu.ids`, so that machines with and without it share results.
# A change to a name changes the ids of stored targets.
_INSTINCT_PRODUCTS = {
    0x738C: "MI100",
    0x7408: "MI250X",
    0x740C: "MI250X / MI250",
    0x740F: "MI210",
    0x7410: "MI210 VF",
    0x74A0: "MI300A",
    0x74A1: "MI300X",
    0x74A2: "MI308X",
    0x74A5: "MI325X",
    0x74A8: "MI308X HF",
    0x74A9: "MI300X HF",
    0x74B5: "MI300X VF",
    0x74B6: "MI308X",
    0x74B9: "MI325X VF",
    0x74BD: "MI300X HF",
    0x75A0: "MI350X",
    0x75A3: "MI355X",
    0x75B0: "MI350X VF",
    0x75B3: "MI355X VF",
}


def is_generic(hip_name: str) -> bool:
    return hip_name.strip() in _GENERIC_NAMES


def derive_name(bus_id: str, memory_bytes: int, clock_khz: int) -> str:
    """The product's usual name if its PCI id is known, and otherwise one that no other product gets."""
    ids = _pci_ids(bus_id)
    if ids is None:
        # Products with the same architecture and CUs differ in these: MI325X in memory, MI355X in clock.
        return f"{_UNKNOWN_PRODUCT} with {round(memory_bytes / 2**30)} GiB at {clock_khz // 1000} MHz"
    device, revision = ids
    if product := _INSTINCT_PRODUCTS.get(device):
        return f"AMD Instinct {product}"
    return f"{_UNKNOWN_PRODUCT} {device:04x} rev {revision:02x}"  # Radeons share ids, but not revisions


def is_unknown_product(device_name: str) -> bool:
    return device_name.startswith(_UNKNOWN_PRODUCT)


def _pci_ids(bus_id: str) -> tuple[int, int] | None:
    """The device id and revision, or None if sysfs does not show an AMD device there."""
    # A partition of a GPU (CPX mode) reports its own number as the PCI function, which sysfs does not have.
    for address in (bus_id, f"{bus_id.partition('.')[0]}.0"):
        with suppress(OSError, ValueError):
            files = (_PCI_DEVICES / address.lower() / name for name in ("vendor", "device", "revision"))
            vendor, device, revision = (int(file.read_text(), 16) for file in files)
            if vendor == _AMD_VENDOR_ID:
                return device, revision
    return None
