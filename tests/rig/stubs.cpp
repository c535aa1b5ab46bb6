// Symbols that only have to exist.
#include <iostream>  // starts std::cout and std::cerr for libhipblaslt on an older libstdc++

#include "rig.h"

extern "C" {
// hipblaslt-bench's own kernels (buffer fill, cache flush) do nothing and are not logged.
void* __hipRegisterFatBinary(const void*) { return stderr; }
void __hipUnregisterFatBinary(void*) {}
void __hipRegisterFunction() {}
hipError_t __hipPushCallConfiguration(dim3, dim3, size_t, hipStream_t) { return hipSuccess; }
hipError_t __hipPopCallConfiguration(dim3*, dim3*, size_t*, hipStream_t*) { return hipSuccess; }
hipError_t hipLaunchKernel(const void*, dim3, dim3, void**, size_t, hipStream_t) { return hipSuccess; }

// hipblaslt-bench will not start without rocm-smi: the same devices at the same PCI addresses, with no readings.
int rsmi_init(uint64_t) { return 0; }
int rsmi_num_monitor_devices(uint32_t* count) { *count = atoi(rig::setting("FAKEHIP_DEVICES", "1")); return 0; }
int rsmi_dev_pci_id_get(uint32_t device, uint64_t* id) { *id = (device + 1) << 8; return 0; }
int rsmi_dev_metrics_xcd_counter_get(uint32_t, uint16_t* count) { *count = 1; return 0; }
int rsmi_dev_gpu_clk_freq_get() { return 2; }  // "not supported"
int rsmi_dev_gpu_metrics_info_get() { return 2; }
int rsmi_status_string(int, const char** text) { *text = "stand-in"; return 0; }

// MIGraphX pins host memory and orders its streams. Here all memory is the host's, and all work is in order.
hipError_t hipHostRegister(void*, size_t, unsigned) { return hipSuccess; }
hipError_t hipHostUnregister(void*) { return hipSuccess; }
hipError_t hipHostGetDevicePointer(void** device, void* host, unsigned) { *device = host; return hipSuccess; }
hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned) { return hipSuccess; }
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) { return hipEventCreate(event); }

// The two symbols that libhipblaslt wants and Debian 12 lacks (see setup.sh).
long plain_strtol(const char*, char**, int) __asm__("strtol");
long __isoc23_strtol(const char* text, char** end, int base) { return plain_strtol(text, end, base); }
void _ZSt21ios_base_library_initv() {}
}
