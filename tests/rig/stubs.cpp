// Symbols that only have to exist.
#include <cstdarg>
#include <iostream>  // starts std::cout and std::cerr for libhipblaslt on an older libstdc++

#include "rig.h"

extern "C" {
// For kernels that are compiled into a library or program.
void* __hipRegisterFatBinary(const void*) { return stderr; }
void __hipUnregisterFatBinary(void*) {}
void __hipRegisterFunction() {}
static thread_local hipStream_t next_stream;
hipError_t __hipPushCallConfiguration(dim3, dim3, size_t, hipStream_t stream) { next_stream = stream; return hipSuccess; }
hipError_t __hipPopCallConfiguration(dim3*, dim3*, size_t*, hipStream_t* stream) { *stream = next_stream; return hipSuccess; }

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

// rocBLAS links to these. Its GEMMs need only the first five.
hipError_t hipExtGetLastError() { return hipGetLastError(); }
hipError_t hipStreamQuery(hipStream_t) { return hipSuccess; }
hipError_t hipMallocAsync(void** pointer, size_t size, hipStream_t) { return hipMalloc(pointer, size); }
hipError_t hipFreeAsync(void* pointer, hipStream_t) { return hipFree(pointer); }
hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, hipFunction_t, int, size_t) {
    *blocks = 1;
    return hipSuccess;
}
hipError_t hipDeviceGetDefaultMemPool(hipMemPool_t* pool, int) { *pool = nullptr; return hipSuccess; }
hipError_t hipMemPoolTrimTo(hipMemPool_t, size_t) { return hipSuccess; }
hipError_t hipMemcpy2D(void*, size_t, const void*, size_t, size_t, size_t, hipMemcpyKind) { return hipErrorNotSupported; }

// The symbols that the libraries want and Debian 12 lacks (see debian.sh).
long plain_strtol(const char*, char**, int) __asm__("strtol");
long __isoc23_strtol(const char* text, char** end, int base) { return plain_strtol(text, end, base); }
unsigned long plain_strtoul(const char*, char**, int) __asm__("strtoul");
unsigned long __isoc23_strtoul(const char* text, char** end, int base) { return plain_strtoul(text, end, base); }
int plain_vsscanf(const char*, const char*, va_list) __asm__("vsscanf");
int __isoc23_sscanf(const char* text, const char* format, ...) {
    va_list values;
    va_start(values, format);
    int count = plain_vsscanf(text, format, values);
    va_end(values);
    return count;
}
void _ZSt21ios_base_library_initv() {}
}
