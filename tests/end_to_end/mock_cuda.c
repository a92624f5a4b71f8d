// Two libraries that make ggml's CPU backend look like ggml-cuda: CUPTI, and a stand-in for ggml's base library.
// Each call of a graph appends its process id and its kernel to the file CALLS.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "ggml-backend.h"

#ifdef CUPTI

struct launch { int site; const char *function; void *parameters, *returned; const char *symbol; };
static void (*subscriber)(void *, int, unsigned, struct launch *);

int cuptiSubscribe(void **handle, __typeof__(subscriber) callback, void *data) { subscriber = callback; return 0; }
int cuptiEnableDomain(unsigned enable, void *handle, int domain) { return 0; }
int cuptiGetResultString(int status, const char **text) { return 0; }
void launch(const char *kernel) { subscriber(NULL, 1, 0, &(struct launch){.function = "cuLaunchKernel", .symbol = kernel}); }

#else

const char *ggml_backend_reg_name(ggml_backend_reg_t registry) { return "CUDA"; }
enum ggml_backend_dev_type ggml_backend_dev_type(ggml_backend_dev_t device) { return GGML_BACKEND_DEVICE_TYPE_GPU; }

enum ggml_status ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    const char *kernel = getenv("GGML_CUDA_DISABLE_FUSION") ? "unfused" : "fused";
    void *cupti = dlopen("libcupti.so", RTLD_NOW | RTLD_NOLOAD);
    if (cupti && !getenv("SILENT")) ((void (*)(const char *))dlsym(cupti, "launch"))(kernel);
    FILE *calls = fopen(getenv("CALLS"), "a");
    fprintf(calls, "%d %s\n", getpid(), getenv("GGML_CUDA_CUBLAS_COMPUTE_TYPE") ? "cublas" : kernel);
    fclose(calls);
    if (getenv("IDLE")) return GGML_STATUS_SUCCESS;

    // Older builds leave the sum of a fused chain in the memory of its first node.
    struct ggml_tensor *result = ggml_graph_node(graph, -1);
    if (getenv("MOVES_RESULT")) result->data = result->src[0]->data;
    __typeof__(ggml_backend_graph_compute) *compute = dlsym(dlopen(REAL_BASE, RTLD_NOW), "ggml_backend_graph_compute");
    enum ggml_status status = compute(backend, graph);
    static int count;
    if (getenv("WRONG_ONCE") && getenv("GGML_CUDA_CUBLAS_COMPUTE_TYPE") && count++ == 0) *(float *)result->data += 1;
    if (getenv("OVERRUN")) ((char *)result->data)[ggml_nbytes(result) + atoi(getenv("OVERRUN"))] = 0;
    return status;
}

#endif
