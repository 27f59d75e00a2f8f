/* llama.cpp behind three functions whose arguments are plain. */
#include <llama.h>
#include <stddef.h>
#include <string.h>

enum { LONGEST_TEXT = 1024 };

static void be_quiet(enum ggml_log_level level, const char *text, void *state)
{
    (void)level, (void)text, (void)state;
}

/* Quantises the file as llama-quantize does, to Q8_0 or Q4_0, and loads that with the usual settings; or gives NULL. */
struct llama_context *peer_open(const char *back_ends, const char *floats, const char *path, int bits)
{
    llama_log_set(be_quiet, NULL);
    ggml_backend_load_all_from_path(back_ends);
    llama_backend_init();
    llama_model_quantize_params format = llama_model_quantize_default_params();
    format.ftype = bits == 8 ? LLAMA_FTYPE_MOSTLY_Q8_0 : LLAMA_FTYPE_MOSTLY_Q4_0;
    if (llama_model_quantize(floats, path, &format) != 0)
        return NULL;
    struct llama_model_params on_cpu = llama_model_default_params();
    on_cpu.n_gpu_layers = 0;
    struct llama_model *model = llama_model_load_from_file(path, on_cpu);
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = LONGEST_TEXT;
    return model ? llama_init_from_model(model, settings) : NULL;
}

void peer_reset(struct llama_context *context, int threads)
{
    llama_set_n_threads(context, threads, threads);
    llama_memory_clear(llama_get_memory(context), true);
}

int peer_feed(struct llama_context *context, llama_token *tokens, int count, float *logits, int vocabulary)
{
    int status = llama_decode(context, llama_batch_get_one(tokens, count));
    if (status == 0)
        memcpy(logits, llama_get_logits_ith(context, -1), sizeof *logits * (size_t)vocabulary);
    return status;
}
