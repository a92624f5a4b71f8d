// A model of two layers that takes a prompt and decodes STEPS tokens, as llama.cpp does: through the scheduler, with
// a cache, a recurrent state and repacked weights. It prints a hash of each result.
// The variable FAULT plants a fault in the CPU backend's ggml_graph_compute, in the weights, or in the program.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ggml-alloc.h"
#include "ggml-cpu.h"

enum { LAYERS = 2, WIDTH = 256, HEAD = 64, HIDDEN = 2048, CELLS = 1024, SEEN = 64, PROMPT = 8, VOCABULARY = 64 };
enum { LARGE_GRAPH = 30, LATE_TOKEN = 63 };

typedef struct ggml_tensor tensor;

static struct { tensor *norm, *query, *up, *down, *cache, *state; } layers[LAYERS];
static tensor *embeddings;
static struct ggml_cgraph *own_graph;

static bool planted(const char *fault) {
    return getenv("FAULT") && strcmp(getenv("FAULT"), fault) == 0;
}

static bool strikes(const char *fault, const tensor *node, const char *name) {
    return planted(fault) && strcmp(node->name, name) == 0;
}

enum ggml_status ggml_graph_compute(struct ggml_cgraph *graph, struct ggml_cplan *plan) {
    enum ggml_status (*compute)(struct ggml_cgraph *, struct ggml_cplan *) =
        dlsym(dlopen(REAL_PLUGIN, RTLD_NOW), "ggml_graph_compute");
    static int own_calls;
    int count = ggml_graph_n_nodes(graph);
    if (count > LARGE_GRAPH && !own_graph) own_graph = graph;
    own_calls += graph == own_graph;

    struct ggml_context *context = ggml_init((struct ggml_init_params){1 << 12, NULL, true});
    struct ggml_cgraph *single = ggml_new_graph_custom(context, 1, false);
    for (int index = 0; index < count; index++) {
        tensor *node = ggml_graph_node(graph, index);
        float *values = node->data;
        bool is_fused = index > 0 && ggml_graph_node(graph, index - 1)->op == GGML_OP_RMS_NORM;
        if (strikes("abort", node, "rope-1") && node->ne[2] == 1) GGML_ABORT("planted abort");
        if (strikes("replay", node, "rope-1") && graph == own_graph && own_calls > 3) continue;
        ggml_graph_clear(single);
        ggml_graph_add_node(single, node);
        compute(single, plan);
        if (strikes("norm", node, "norm-1")) values[WIDTH - 1] *= 1.001f;
        if (strikes("repacked", node, "query-0") && node->ne[1] == 1) values[5] += 1;
        if (strikes("fused", node, "weighted-1") && is_fused) values[3] *= 1.001f;
        if (planted("fused-rounding") && is_fused) values[3] = nextafterf(values[3], 0);
        if (strikes("whole", node, "down-1") && index > LARGE_GRAPH) values[0] += 1;
        if (strikes("long", node, "down-0") && count > LARGE_GRAPH) values[0] += 100;
        if (strikes("slight", node, "down-0") && count > LARGE_GRAPH) values[0] += 1e-3f;
        if (strikes("unknown", node, "decayed-1") && !plan->use_ref) values[0] += 100;
        if (strikes("overrun", node, "up-0")) ((float *)node->src[1]->src[1]->data)[0] += 1;
    }
    ggml_free(context);
    return GGML_STATUS_SUCCESS;
}

static void fill(tensor *weights, float mean, float spread) {
    int64_t count = ggml_nelements(weights);
    float *values = malloc(count * sizeof(float)), *encoded = malloc(count * sizeof(float));
    for (int64_t index = 0; index < count; index++) values[index] = mean + spread * (drand48() - 0.5);
    if (strikes("nan-weight", weights, "blk.1.down.weight")) values[count / 2] = NAN;
    if (strikes("late-overflow", weights, "token_embd.weight")) values[LATE_TOKEN * WIDTH] = 1e6;
    ggml_quantize_chunk(weights->type, values, encoded, 0, ggml_nrows(weights), weights->ne[0], NULL);
    ggml_backend_tensor_set(weights, encoded, 0, ggml_nbytes(weights));
    free(values);
    free(encoded);
}

static struct ggml_context *new_context(void) {
    return ggml_init((struct ggml_init_params){1 << 20, NULL, true});
}

static void load(ggml_backend_dev_t device) {
    struct ggml_context *plain = new_context(), *repacked = new_context(), *memory = new_context();
    embeddings = ggml_set_name(ggml_new_tensor_2d(plain, GGML_TYPE_F32, WIDTH, VOCABULARY), "token_embd.weight");
    for (int at = 0; at < LAYERS; at++) {
        layers[at].norm = ggml_format_name(ggml_new_tensor_1d(plain, GGML_TYPE_F32, WIDTH), "blk.%d.norm.weight", at);
        layers[at].query = ggml_new_tensor_2d(repacked, GGML_TYPE_Q4_0, WIDTH, WIDTH);
        layers[at].up = ggml_format_name(ggml_new_tensor_2d(plain, GGML_TYPE_F16, WIDTH, HIDDEN), "blk.%d.up.weight", at);
        layers[at].down = ggml_format_name(ggml_new_tensor_2d(plain, GGML_TYPE_F16, HIDDEN, WIDTH), "blk.%d.down.weight", at);
        layers[at].cache = ggml_format_name(ggml_new_tensor_2d(memory, GGML_TYPE_F16, WIDTH, CELLS), "cache_k_l%d", at);
        layers[at].state = ggml_format_name(ggml_new_tensor_1d(memory, GGML_TYPE_F32, WIDTH), "cache_s_l%d", at);
    }
    ggml_backend_dev_get_extra_bufts_t extras =
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), "ggml_backend_dev_get_extra_bufts");
    ggml_backend_buffer_type_t usual = ggml_backend_dev_buffer_type(device), extra = extras(device)[0];
    ggml_backend_buffer_set_usage(ggml_backend_alloc_ctx_tensors_from_buft(plain, usual), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_backend_buffer_set_usage(ggml_backend_alloc_ctx_tensors_from_buft(repacked, extra), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_backend_buffer_clear(ggml_backend_alloc_ctx_tensors_from_buft(memory, usual), 0);
    fill(embeddings, 0, 2);
    for (int at = 0; at < LAYERS; at++) {
        fill(layers[at].norm, 1, 0.5);
        fill(layers[at].query, 0, 0.2);
        fill(layers[at].up, 0, planted("overflow") && at == 1 ? 6e4 : 0.2);
        fill(layers[at].down, 0, 0.02);
    }
}

static struct { tensor *tokens, *positions, *cells, *mask; } inputs;

static tensor *input(struct ggml_context *context, enum ggml_type type, int columns, int rows) {
    tensor *made = ggml_new_tensor_2d(context, type, columns, rows);
    ggml_set_input(made);
    return made;
}

static struct ggml_cgraph *build(int count) {
    struct ggml_context *c = new_context();
    struct ggml_cgraph *graph = ggml_new_graph(c);
    inputs.tokens = input(c, GGML_TYPE_I32, count, 1);
    inputs.positions = input(c, GGML_TYPE_I32, count, 1);
    inputs.cells = input(c, GGML_TYPE_I64, count, 1);
    inputs.mask = input(c, GGML_TYPE_F32, SEEN, count);
    tensor *x = ggml_set_name(ggml_get_rows(c, embeddings, inputs.tokens), "embd");
    for (int at = 0; at < LAYERS; at++) {
#define NAMED(name, node) ggml_format_name(node, name "-%d", at)
        tensor *y = NAMED("weighted", ggml_mul(c, NAMED("norm", ggml_rms_norm(c, x, 1e-5f)), layers[at].norm));
        x = ggml_add(c, x, y);
        y = ggml_reshape_3d(c, NAMED("query", ggml_mul_mat(c, layers[at].query, y)), HEAD, WIDTH / HEAD, count);
        y = NAMED("rope", ggml_rope(c, y, inputs.positions, HEAD, 0));
        ggml_build_forward_expand(graph, ggml_set_rows(c, layers[at].cache, ggml_reshape_2d(c, y, WIDTH, count), inputs.cells));
        tensor *keys = ggml_view_3d(c, layers[at].cache, HEAD, SEEN, WIDTH / HEAD, 2 * WIDTH, 2 * HEAD, 0);
        y = NAMED("scores", ggml_mul_mat(c, keys, ggml_permute(c, y, 0, 2, 1, 3)));
        y = NAMED("shares", ggml_soft_max_ext(c, y, inputs.mask, 0.125f, 0));
        y = NAMED("mixed", ggml_mul_mat(c, ggml_cont(c, ggml_transpose(c, keys)), y));
        x = NAMED("attended", ggml_add(c, x, ggml_cont_2d(c, ggml_permute(c, y, 0, 2, 1, 3), WIDTH, count)));

        tensor *decayed = NAMED("decayed", ggml_scale_inplace(c, layers[at].state, 0.5f));
        // No reference knows this parameter, and ggml does not read it.
        decayed->op_params[15] = at;
        tensor *state = NAMED("state", ggml_add_inplace(c, decayed, ggml_view_1d(c, x, WIDTH, 0)));
        y = NAMED("up", ggml_mul_mat(c, layers[at].up, NAMED("recalled", ggml_add(c, ggml_scale(c, ggml_repeat(c, state, x), 0.1f), x))));
        x = NAMED("out", ggml_add(c, x, NAMED("down", ggml_mul_mat(c, layers[at].down, y))));
    }
    ggml_set_output(x);
    ggml_build_forward_expand(graph, x);
    return graph;
}

int main(void) {
    if (planted("idle")) return 0;
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(ggml_backend_load(REAL_PLUGIN), 0);
    ggml_backend_t backend = ggml_backend_dev_init(device, NULL);
    ggml_backend_set_n_threads_t set_threads =
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), "ggml_backend_set_n_threads");
    set_threads(backend, 1);
    load(device);
    ggml_backend_sched_t scheduler = ggml_backend_sched_new(&backend, NULL, 1, GGML_DEFAULT_GRAPH_SIZE, false, false);
    struct ggml_cgraph *graph = NULL;
    for (int step = 0, past = 0, steps = getenv("STEPS") ? atoi(getenv("STEPS")) : 4; step <= steps; step++) {
        int count = step == 0 ? PROMPT : 1;
        if (step < 2) {
            ggml_backend_sched_reset(scheduler);
            ggml_backend_sched_alloc_graph(scheduler, graph = build(count));
        }
        for (int at = 0; at < count; at++, past++) {
            ((int32_t *)inputs.tokens->data)[at] = step == 11 ? LATE_TOKEN : past * 7 % LATE_TOKEN;
            ((int32_t *)inputs.positions->data)[at] = past;
            ((int64_t *)inputs.cells->data)[at] = past;
            for (int key = 0; key < SEEN; key++) ((float *)inputs.mask->data)[at * SEEN + key] = key <= past ? 0 : -INFINITY;
        }
        if (ggml_backend_sched_graph_compute(scheduler, graph) != GGML_STATUS_SUCCESS) return 3;
        tensor *result = ggml_graph_node(graph, -1);
        uint64_t hash = 0;
        for (size_t at = 0; at < ggml_nbytes(result); at++) hash = hash * 31 + ((uint8_t *)result->data)[at];
        printf("result %d: %016llx\n", step, (unsigned long long)hash);
        fflush(stdout);
    }
    while (planted("serve")) pause();
    if (planted("segfault")) *(volatile int *)NULL = 0;
    return planted("fail") ? 7 : 0;
}
