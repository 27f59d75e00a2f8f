/* TVM prints a scheduled function's buffers at their full size and at the top, and leaves it to lowering to move each
 * into the loop that uses it. This does that, so that each thread has its own tile:
 *
 *     let t: f32[64]                             parallel for io < 8 {
 *     parallel for io < 8 {                        let t: f32[8]
 *       for i < 8 { t[8*io + i] = ... }    =>      for i < 8 { t[i] = ... }
 *       for i < 8 { ... = t[8*io + i] }            for i < 8 { ... = t[i] }
 *     }                                          }
 *
 * It is safe where each iteration reads only what it has itself written. */
#include "script/reader.h"

#include "analysis/coverage.h"
#include "ir/verify.h"
#include "ir/walk.h"
#include "schedule/staging/staging.h"

static const Proc *move_into(Context *cx, const Proc *proc, const Stmt *let, const Stmt *loop)
{
    const Stmt *body = loop->loop.body;
    UseList uses = uses_of(cx, body, let->buffer);
    Region region = region_of(site_at(cx, proc, body), uses);
    const Buffer *shrunk;
    body = stmt_find(body, STMT_CALL) ? stmt_then(cx, stmt_let(cx, let->buffer), body)
                                      : shrink_into(cx, &region, body, &shrunk);
    const Stmt *whole = stmt_replace(cx, proc->body, loop, loop_with_body(cx, loop, body));
    return proc_with_body(cx, proc, stmt_replace(cx, whole, let, stmt_empty()));
}

/* The only part of the sequence that uses the buffer, or NULL. */
static const Stmt *only_user(const Stmt *stmt, const Buffer *buffer)
{
    const Stmt *user = NULL;
    for (int i = 0; i < stmt_count(stmt); i++) {
        if (stmt_at(stmt, i)->kind == STMT_LET || !stmt_uses(stmt_at(stmt, i), buffer))
            continue;
        if (user)
            return NULL;
        user = stmt_at(stmt, i);
    }
    return user;
}

static const Proc *place_buffer(Context *cx, const Proc *proc, const Buffer *buffer)
{
    const Stmt *user = only_user(proc->body, buffer);
    if (!user)
        return proc;
    const Stmt *let = stmt_find_let(proc->body, buffer);
    UseList uses = uses_of(cx, user, buffer);
    if (!let || !uses.count || !stmt_reads(user, buffer))
        return proc;
    StmtList loops = stmt_enclosing_loops(cx, proc->body, uses.items[0].stmt);
    for (int i = loops.count - 1; i >= 0 && !stmt_contains(loops.items[i], let) && !cx->failed; i--) {
        const Stmt *loop = loops.items[i];
        if (loop->loop.kind == LOOP_VECTOR || uses_of(cx, loop->loop.body, buffer).count != uses.count ||
            obstacle_to_reading(cx, proc, buffer, loop, loop, loop))
            continue;
        cx->blame = let->location;
        const Proc *moved = move_into(cx, proc, let, loop);
        verify_proc(cx, moved); /* a reduction's epilogue may need the buffer after the loop */
        if (!cx_take_refusal(cx))
            return moved;
    }
    return proc;
}

const Proc *place_buffers(Reader *reader, const Proc *proc)
{
    vec_each (buffer, reader->unplaced)
        if (!cx_should_stop(reader->cx))
            proc = place_buffer(reader->cx, proc, *buffer);
    return proc;
}
