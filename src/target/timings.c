/*     timings = "timings" string "{" { setting } { string { setting } } "}"
 *     setting = name [ value ] */
#include "target/timings.h"

#include "base/text.h"
#include "target/accelerator.h"

#include <fnmatch.h>
#include <stddef.h>

enum { MOST_CYCLES = 1000 };

/* clang-format off */
#define NUMBER(type, field, least) {#field, offsetof(type, field), least, MOST_CYCLES}
#define FLAG(type, field)          {#field, offsetof(type, field), 1, 1}
static const Field core_fields[] = {
    FLAG(Timings, pairs),
    NUMBER(Timings, taken_cycles, 0),
    NUMBER(Timings, mispredicted_cycles, 0),
    NUMBER(Timings, address_early, 0),
    NUMBER(Timings, writeback_latency, 0),
};
static const Field opcode_fields[] = {
    NUMBER(OpcodeTiming, cycles, 0),
    NUMBER(OpcodeTiming, words_per_cycle, 1),
    NUMBER(OpcodeTiming, latency, 1),
    NUMBER(OpcodeTiming, early, 0),
    NUMBER(OpcodeTiming, late, 0),
    NUMBER(OpcodeTiming, busy, 1),
    FLAG(OpcodeTiming, first),
    FLAG(OpcodeTiming, alone),
    FLAG(OpcodeTiming, leads),
    FLAG(OpcodeTiming, follows),
    FLAG(OpcodeTiming, folds),
};
/* clang-format on */

static const OpcodeTiming simplest = {.cycles = 1, .busy = 1};

void parse_timings(Lexer *lexer, Target *target)
{
    Context *cx = lexer->cx;
    if (target->platform != PLATFORM_CORTEX_M)
        cx_fail_at(cx, lexer->token.location, "`timings` are for a Cortex-M; give `platform \"cortex-m\"` first");
    Timings *timings = cx_new(cx, Timings);
    NameList units = {0};
    timings->source = lexer_expect_string(lexer, "where the timings come from, in quotes");
    for (lexer_expect(lexer, "{"); lexer_in_block(lexer);) {
        if (lexer->token.kind == TOKEN_STRING) {
            OpcodeTiming row = simplest;
            row.patterns = text_split(cx, lexer_expect_string(lexer, "instructions"), " \n");
            vec_push(cx, &timings->opcodes, row);
        } else if (!timings->opcodes.count) {
            parse_field(lexer, "the core", core_fields, COUNT_OF(core_fields), timings);
        } else if (lexer_accept(lexer, "unit")) {
            Location location = lexer->token.location;
            const char *unit = lexer_expect_name(lexer, "the unit's name");
            names_add(cx, &units, unit);
            vec_last(timings->opcodes).unit = names_find(units, unit) + 1;
            if (units.count > MOST_UNITS)
                cx_fail_at(cx, location, "there can be at most %d units", MOST_UNITS);
        } else {
            parse_field(lexer, "an instruction", opcode_fields, COUNT_OF(opcode_fields), &vec_last(timings->opcodes));
        }
    }
    target->timings = timings;
}

const OpcodeTiming *timings_find(const Timings *timings, const char *name)
{
    vec_each (row, timings->opcodes)
        vec_each (pattern, row->patterns)
            if (fnmatch(*pattern, name, 0) == 0)
                return row;
    return &simplest;
}
