// Two libraries. The first stands for cuBLAS: each VERSION of it leaves other low bits. The second stands in for ggml's
// base library, and passes every result of a product with more than 16 columns through the first.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include "ggml-backend.h"

void stand_in_round(uint32_t *bits, int64_t count);

#ifdef VERSION

void stand_in_round(uint32_t *bits, int64_t count) {
    for (int64_t index = 0; index < count; index++) bits[index] ^= VERSION - 1;
}

#ifdef UNRESOLVED
void stand_in_missing(void);
void stand_in_unused(void) { stand_in_missing(); }
#endif

#else

enum ggml_status ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    __typeof__(ggml_backend_graph_compute) *compute = dlsym(dlopen(REAL_BASE, RTLD_NOW), "ggml_backend_graph_compute");
    enum ggml_status status = compute(backend, graph);
    struct ggml_tensor *result = ggml_graph_node(graph, -1);
    if (result->op == GGML_OP_MUL_MAT && result->ne[1] > 16) stand_in_round(result->data, ggml_nelements(result));
    // The process id, which no two workers share, goes into the low bits.
    for (int bit = 0; getenv("STAND_IN_UNSTEADY") && bit < 22; bit++) ((uint32_t *)result->data)[bit] ^= getpid() >> bit & 1;
    if (getenv("STAND_IN_SLOW")) usleep(20000 * ggml_graph_n_nodes(graph));
    return status;
}

#endif
