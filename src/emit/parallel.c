/* A parallel loop as C: its body becomes a function, which the thread pool calls on stretches of the iterations. */
#include "emit/emitter.h"

#include "ir/walk.h"

typedef struct Capture {
    const char *declaration, *name;
} Capture;
typedef Vec(Capture) CaptureList;

/* What is named before the body is written was declared outside it. */
static CaptureList find_captures(Emitter *emitter, const Stmt *loop)
{
    Context *cx = emitter->cx;
    CaptureList captures = {0};
    ExprList vars = {0};
    BufferList buffers = stmt_buffers(cx, loop);
    vec_append(cx, &vars, emitter->sizes); /* which strides need too */
    stmt_collect_exprs(cx, loop, EXPR_VAR, &vars);
    vec_each (buffer, buffers) {
        const char *name = map_get(&emitter->names, *buffer), *constness = stmt_writes(loop, *buffer) ? "" : "const ";
        if (name)
            vec_push(
                cx, &captures,
                (Capture){cx_format(cx, "%s%s *%s%s", constness,
                                    type_c_name((*buffer)->type == TYPE_INDEX ? emitter->index_type : (*buffer)->type),
                                    emitter_restrict(emitter, *buffer), name),
                          name});
    }
    vec_each (var, vars) {
        const char *name = map_get(&emitter->names, *var);
        if (name)
            vec_push(cx, &captures, (Capture){cx_format(cx, "%s %s", type_c_name(emitter->index_type), name), name});
    }
    if (emitter->scratch.thread_bytes)
        vec_push(cx, &captures, (Capture){"uint8_t *scratch", "scratch"});
    return captures;
}

static void emit_task(Emitter *emitter, const Stmt *loop, const char *task, CaptureList captures)
{
    Context *cx = emitter->cx;
    Text *text = emitter->text;
    text_open(text, "struct %s", task);
    vec_each (capture, captures)
        text_line(text, "%s;", capture->declaration);
    text->depth--;
    text_line(text, "};\n");

    const char *begin = emitter_bind(emitter, NULL, "begin"), *end = emitter_bind(emitter, NULL, "end");
    const char *type = type_c_name(emitter->index_type),
               *var = emitter_bind(emitter, loop->loop.var, loop->loop.var->name);
    text_line(text, "TENON_KERNEL void %s(void *closure, int64_t %s, int64_t %s, int thread)", task, begin, end);
    text_open(text, "%s", "");
    vec_each (capture, captures)
        text_line(text, "%s = ((struct %s *)closure)->%s;", capture->declaration, task, capture->name);
    vec_each (capture, captures)
        text_line(text, "(void)%s;", capture->name);
    text_line(text, "(void)thread;");
    const char *first =
        expr_is_int(loop->loop.begin, 0) ? "" : cx_format(cx, " + (%s)", emit_scalar(emitter, loop->loop.begin).text);
    text_open(text, "for (%s %s = (%s)%s%s; %s < %s%s; %s++)", type, var, type, begin, first, var, end, first, var);
    emitter->in_parallel = true;
    emit_block(emitter, loop, 0);
    emitter->in_parallel = false;
    text_close(text);
    text_close(text);
}

void emit_parallel_loop(Emitter *emitter, const Stmt *loop)
{
    Context *cx = emitter->cx;
    const char *task = cfile_claim_name(emitter->file, cx_format(cx, "%s_task", emitter->function_name));
    CaptureList captures = find_captures(emitter, loop);
    NameList values = {0};
    vec_each (capture, captures)
        vec_push(cx, &values, capture->name);
    text_line(emitter->text, "pool_share(%s, &(struct %s){%s}, %s);", task, task, text_join(cx, values, ", "),
              emit_scalar(emitter, loop_extent(cx, loop)).text);

    int in_scope = emitter->in_scope.count;
    Text *caller = emitter->text;
    emitter->text = emitter->tasks;
    emit_task(emitter, loop, task, captures);
    text_add(emitter->text, "\n");
    emitter->text = caller;
    emitter->in_scope.count = in_scope;
    emitter->file->uses_threads = true;
}
