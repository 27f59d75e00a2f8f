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

#include "ir/walk.h"
#include "schedule/staging/staging.h"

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
        cx->blame = let->location;
        const Proc *moved = privatise(cx, proc, buffer, loops.items[i]);
        if (moved)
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
