/* A `.tn` text as its instructions, kernels and schedules, for a binding that puts several texts together. */
#include "api/handles.h"

#include "base/file.h"
#include "import/source_file.h"
#include "ir/walk.h"
#include "syntax/print.h"

#include <string.h>

const char *const *api_names(Context *cx, NameList names)
{
    const char **ended = cx_array(cx, const char *, names.count + 1);
    for (int i = 0; i < names.count; i++)
        ended[i] = names.items[i];
    return ended;
}

/* The buffer has just been parsed, so nothing else has seen it. */
static const char *move_buffer(Context *cx, const Buffer *buffer, const char *const *maybe_moves)
{
    for (const char *const *move = maybe_moves; move && move[0] && move[1]; move += 2)
        if (buffer_in(buffer, move[0])) {
            ((Buffer *)buffer)->memory = *move[1] ? api_copy(cx, move[1]) : NULL;
            break;
        }
    return buffer->memory ? buffer->memory : "";
}

static TnPart instr_part(Context *cx, Instr instr, const char *maybe_name, const char *const *moves)
{
    TnPart part = {"instr", .body = instr.c_template, .declarations = api_names(cx, instr.declarations)};
    NameList memories = {0};
    vec_each (operand, instr.meaning->params) {
        const char *memory = move_buffer(cx, *operand, moves);
        if ((*operand)->rank)
            vec_push(cx, &memories, memory);
        part.writes_main_memory |= !*memory && stmt_writes(instr.meaning->body, *operand);
    }
    part.name = maybe_name ? maybe_name : instr.meaning->name;
    instr.meaning = proc_named(cx, instr.meaning, part.name);
    instr.declarations = (NameList){0};
    part.text = print_instr(cx, &instr);
    part.memories = api_names(cx, memories);
    return part;
}

static TnPart kernel_part(Context *cx, const Proc *kernel, const char *name, const char *const *moves)
{
    NameList memories = {0};
    vec_each (let, stmt_find_all(cx, kernel->body, STMT_LET))
        vec_push(cx, &memories, move_buffer(cx, (*let)->buffer, moves));
    return (TnPart){"kernel", name, print_kernel(cx, proc_named(cx, kernel, name)), print_stmt(cx, kernel->body),
                    .memories = api_names(cx, memories)};
}

static TnPart schedule_part(Context *cx, CommandList steps, const char *name)
{
    NameList lines = {0};
    vec_each (step, steps)
        vec_push(cx, &lines, print_command(cx, step));
    return (TnPart){"schedule", name, print_schedule(cx, name, steps), .body = text_join(cx, lines, "\n")};
}

TnStatus tn_list_parts(const TnOptions *options, const char *text, const char *maybe_name,
                       const char *const *maybe_moves, const TnPart **parts, int *count)
{
    Context *cx = options->context->cx;
    const Target *target = api_compile_options(options).lower.target;
    SourceFile file = {.source = source_from_bytes(cx, "<tn>", text, strlen(text))};
    if (cx->failed || !source_file_parse(cx, &file, target->instrs))
        return api_finish(options->context);
    const char *name = maybe_name ? api_copy(cx, maybe_name) : NULL;
    Vec(TnPart) found = {0};
    vec_each (instr, file.instrs) /* No step names these, and those of two kernels may meet in one file. */
        if (name && file.kernels.count && (*instr)->is_opaque)
            ((Proc *)(*instr)->meaning)->name = cx_format(cx, "%s_call%d", name, (int)(instr - file.instrs.items));
    vec_each (instr, file.instrs)
        vec_push(cx, &found, instr_part(cx, **instr, file.kernels.count ? NULL : name, maybe_moves));
    vec_each (kernel, file.kernels)
        vec_push(cx, &found, kernel_part(cx, *kernel, name ? name : (*kernel)->name, maybe_moves));
    vec_each (schedule, file.schedules)
        vec_push(cx, &found, schedule_part(cx, schedule->steps, name ? name : schedule->pattern));
    *parts = found.items;
    *count = found.count;
    return api_finish(options->context);
}
