// The backend finds libcublasLt among the process's mapped files, and calls this one function without the
// bindings. So the fake needs a real shared library, which passes the call on to Python.
extern "C" {

int (*algo_check)(void*, void*, void*, void*, void*, void*, void*, void*);

int cublasLtMatmulAlgoCheck(void* handle, void* operation, void* a, void* b, void* c, void* d, void* algo,
                            void* result) {
    return algo_check(handle, operation, a, b, c, d, algo, result);
}
}
