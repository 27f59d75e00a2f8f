#include "run/pipeline_model.h"

#include "ir/linear.h"

typedef struct Pipeline {
    const Timings *timings;
    int64_t next;           /* the cycle in which an instruction can start without overlapping the last */
    const TimedInstr *last; /* NULL unless the next may overlap it */
    int64_t ready[THUMB_REGISTERS], unit_ready[MOST_UNITS + 1];
} Pipeline;

void code_block_add(Context *cx, const Timings *timings, CodeBlock *block, uint64_t address, int bytes,
                    const char *text)
{
    TimedInstr instr = {thumb_read(text), .is_narrow = bytes == 2};
    instr.timing = timings_find(timings, instr.thumb.name);
    block->start = block->instrs.count ? block->start : address;
    block->end = address + (uint64_t)bytes;
    vec_push(cx, &block->instrs, instr);
}

static int64_t wait_for(const Pipeline *pipeline, int64_t start, Registers registers, int64_t early)
{
    for (; registers; registers &= registers - 1)
        start = int64_max(start, pipeline->ready[__builtin_ctzll(registers)] + early);
    return start;
}

static void set_ready(Pipeline *pipeline, Registers registers, int64_t cycle)
{
    for (; registers; registers &= registers - 1)
        pipeline->ready[__builtin_ctzll(registers)] = cycle;
}

static void issue(Pipeline *pipeline, const TimedInstr *instr)
{
    const Timings *timings = pipeline->timings;
    const OpcodeTiming *own = instr->timing, *last = pipeline->last ? pipeline->last->timing : NULL;
    const Thumb *thumb = &instr->thumb;
    if (own->folds && last && pipeline->last->is_narrow) {
        pipeline->last = NULL;
        return;
    }
    bool may_pair = timings->pairs && last && !last->alone && !own->alone && !own->first;
    int64_t start = pipeline->next - (may_pair || (last && last->leads && own->follows));
    start = wait_for(pipeline, start, thumb->operands, 0);
    start = wait_for(pipeline, start, thumb->last_operand, own->early);
    start = wait_for(pipeline, start, thumb->addend, -own->late);
    start = wait_for(pipeline, start, thumb->address, timings->address_early);
    if (own->unit) {
        start = int64_max(start, pipeline->unit_ready[own->unit]);
        pipeline->unit_ready[own->unit] = start + own->busy;
    }
    int64_t cycles = own->cycles + (own->words_per_cycle ? ceil_div(thumb->listed_words, own->words_per_cycle) : 0);
    set_ready(pipeline, thumb->written_back, start + timings->writeback_latency);
    set_ready(pipeline, thumb->results, start + (own->latency ? own->latency : cycles));
    pipeline->last = may_pair && start < pipeline->next ? NULL : instr;
    pipeline->next = int64_max(pipeline->next, start + cycles);
}

static int64_t simulate(const Timings *timings, const CodeBlock *previous, const CodeBlock *block)
{
    enum { LONG_AFTER_RESET = 10000 }; /* by when every register is ready */
    Pipeline pipeline = {timings, .next = LONG_AFTER_RESET};
    vec_each (instr, previous->instrs)
        issue(&pipeline, instr);
    int64_t before = pipeline.next;
    if (block->start != previous->end) {
        pipeline.next += timings->taken_cycles;
        pipeline.last = NULL;
    }
    vec_each (instr, block->instrs)
        issue(&pipeline, instr);
    return pipeline.next - before;
}

static bool is_mispredicted(CodeBlock *previous, const CodeBlock *block)
{
    bool is_right = block->start == (previous->expected ? previous->expected : previous->end);
    if (!previous->is_sure)
        previous->expected = block->start;
    previous->is_sure = is_right;
    return !is_right;
}

int64_t pipeline_cycles(Context *cx, const Timings *timings, CodeBlock *previous, CodeBlock *block)
{
    int64_t penalty = is_mispredicted(previous, block) ? timings->mispredicted_cycles : 0;
    vec_each (arrival, block->arrivals)
        if (arrival->from == previous)
            return arrival->cycles + penalty;
    int64_t cycles = simulate(timings, previous, block);
    vec_push(cx, &block->arrivals, (struct Arrival){previous, cycles});
    return cycles + penalty;
}
