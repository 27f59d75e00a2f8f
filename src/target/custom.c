/* A CPU's custom instructions: which they are, the unit that holds their state, and the model of the core. */
#include "target/custom.h"

#include "base/embedded.h"
#include "base/text.h"
#include "ir/linear.h"
#include "ir/walk.h"
#include "schedule/layers/layers.h"
#include "schedule/matching/product.h"
#include "target/accelerator.h"

#include <stddef.h>
#include <string.h>

enum { WORD_BYTES = 4, MOST_CYCLES = 1000, MOST_CACHE_BYTES = 1 << 20 };

bool instr_is_built_in(const Instr *instr)
{
    const Source *source = instr->meaning->location.source;
    return source && embedded_text(source->path);
}

/* As where sums stay in a unit, and the CPU hands it the factors. An accelerator has memories for those too. */
static bool holds_only_sums(Context *cx, const Target *target)
{
    bool found = false;
    vec_each (instr, target->instrs) {
        if (!(*instr)->queue || !instr_multiplies(cx, *instr))
            continue;
        const Proc *meaning = (*instr)->meaning;
        if (meaning->sizes.count > 2 || instr_is_layer(cx, *instr, false))
            return false; /* it runs whole loops by itself */
        vec_each (operand, meaning->params)
            if (memory_is_cpus((*operand)->memory) == stmt_writes(meaning->body, *operand))
                return false;
        found = true;
    }
    return found;
}

bool instr_is_custom(const Target *target, const Instr *instr)
{
    return !instr_is_built_in(instr) && !instr->is_hint && !instr->is_control &&
           (!instr->queue || target->queues_are_cpus);
}

const Device *target_memories(const Target *target)
{
    return target->unit ? target->unit : target->device;
}

void target_settle_custom(Context *cx, Target *target)
{
    if (target->device && !target->device->queues.count) {
        target->unit = target->device;
        target->device = NULL;
    }
    target->queues_are_cpus = holds_only_sums(cx, target);
    vec_each (instr, target->instrs) {
        if (instr_is_built_in(*instr) || (*instr)->is_hint)
            continue;
        /* Without vectors, an instruction's C loads words, whether or not it says that they are aligned. */
        int64_t bytes = target->vector_bytes || !instr_is_custom(target, *instr) ? 0 : WORD_BYTES;
        vec_each (operand, (*instr)->meaning->params)
            if (memory_is_cpus((*operand)->memory))
                bytes = int64_max(bytes, (*operand)->alignment_bytes);
        target->has_custom_instrs |= bytes > 0;
        target->alignment_bytes = int64_max(target->alignment_bytes, int64_min(bytes, 64));
    }
}

/* core = "core" "{" { name n } "}" */
void parse_core(Lexer *lexer, Target *target)
{
    /* clang-format off */
#define CYCLES(field, least) {#field, offsetof(Core, field), least, MOST_CYCLES}
#define BYTES(field, least)  {#field, offsetof(Core, field), least, MOST_CACHE_BYTES}
    /* clang-format on */
    static const Field settings[] = {
        CYCLES(load_latency, 1),    CYCLES(multiply_latency, 1),   CYCLES(shift_latency, 1),
        CYCLES(opcode_latency, 1),  CYCLES(opcode_wait_cycles, 1), CYCLES(divide_cycles, 2),
        CYCLES(reload_cycles, 0),   CYCLES(jump_cycles, 1),        CYCLES(mispredicted_cycles, 1),
        BYTES(code_cache_bytes, 0), BYTES(data_cache_bytes, 0),    BYTES(cache_line_bytes, 4),
        CYCLES(miss_cycles, 0),
    };
    static const Core simplest = {1, 1, 1, 1, 1, 2, 0, 1, 1, .cache_line_bytes = 32};
    Context *cx = lexer->cx;
    Core *core = cx_copy(cx, target->core ? target->core : &simplest, sizeof *core);
    Location start = lexer->token.location;
    for (lexer_expect(lexer, "{"); lexer_in_block(lexer);)
        parse_field(lexer, "the core", settings, COUNT_OF(settings), core);
    if (core->code_cache_bytes % core->cache_line_bytes || core->data_cache_bytes % core->cache_line_bytes)
        cx_fail_at(cx, start, "a cache must be a whole number of lines");
    if (target->platform != PLATFORM_RISCV || target->pointer_bytes != WORD_BYTES)
        cx_fail_at(cx, start, "`core` models only 32-bit RISC-V; extend \"riscv32\"");
    target->core = core;
}
