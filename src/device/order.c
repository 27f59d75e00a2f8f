/* Orders the accelerator's queues and the CPU wherever they touch the same bytes. A *turn* is one run of a statement
 * that uses a single queue. Each turn is compared with the earlier ones that may still be under way, and waits for the
 * last that it conflicts with on each other queue, unless it is known to have finished: by a token if the two queues
 * have them, and else by a fence. The CPU waits only by fences.
 *
 * A token goes from the end of one turn to the start of a later one, with no fence between. So each is taken exactly
 * once, and is sent before it is awaited in program order, which rules out deadlock. Between two queues both ends only
 * ever move forward, so the n-th wait meets the n-th signal. */
#include "device/passes.h"

#include "device/touch.h"
#include "ir/walk.h"

enum { CPU = MAX_QUEUES };
enum { FENCES = 1, PUBLISHES = 2, WAITS = 4, SIGNALS = WAITS << MAX_QUEUES }; /* the last two shift by a queue */

/* For each queue, the last turn that is known to have finished. Turns count from 1. */
typedef struct Clock {
    int finished[MAX_QUEUES];
} Clock;

typedef struct Turn {
    Node *site;
    int visit;
    Clock clock;
} Turn;

typedef struct Pending {
    Touch touch;
    int queue, turn;
} Pending;

typedef struct Ordering {
    Context *cx;
    const Device *device;
    BufferList results;
    Map runners; /* site -> int: a queue, or CPU */
    Map cpu_touches;
    Vec(Turn) turns; /* since the last fence */
    Vec(Pending) pending;
    Clock clocks[MAX_QUEUES];
    Vec(int) waiters[MAX_QUEUES][MAX_QUEUES]; /* the turns that took a token from the first queue to the second */
    TouchList touches;
    bool cpu_has_written;
} Ordering;

/* True if the CPU reads one of the call's values from a buffer that the device writes. */
static bool reads_result(const Ordering *ordering, const Stmt *call)
{
    for (int i = 0; i < call->call.instr->meaning->params.count; i++)
        vec_each (buffer, ordering->results)
            if (instr_takes_value(call->call.instr, i) && expr_reads(call->call.args.items[i], *buffer))
                return true;
    return false;
}

static BufferList written_by_device(Context *cx, const Stmt *body)
{
    BufferList written = {0};
    StmtList calls = stmt_find_all(cx, body, STMT_CALL);
    vec_each (buffer, stmt_buffers(cx, body))
        vec_each (call, calls)
            if ((*call)->call.instr->queue && buffers_find(written, *buffer) < 0 && stmt_writes(*call, *buffer))
                vec_push(cx, &written, *buffer);
    return written;
}

static bool is_unrolled(const Ordering *ordering, const Stmt *call)
{
    int queue = call->call.instr->queue ? device_queue(ordering->device, call->call.instr->queue) : -1;
    return queue >= 0 && ordering->device->queues.items[queue].is_unrolled;
}

/* An unrolled call that comes between two uses of a buffer, or NULL. */
static const Stmt *interruption(const Ordering *ordering, const Stmt *body, StmtList calls, const Stmt *let)
{
    const Stmt *use = NULL, *since = NULL;
    vec_each (call, calls) {
        since = use && is_unrolled(ordering, *call) ? *call : since;
        use = stmt_uses(*call, let->buffer) ? *call : use;
        if (use == *call && since)
            return since;
    }
    StmtList loops = use ? stmt_enclosing_loops(ordering->cx, body, use) : (StmtList){0};
    vec_each (loop, loops)
        vec_each (call, calls)
            if (is_unrolled(ordering, *call) && stmt_contains(*loop, *call) && !stmt_contains(*loop, let))
                return *call;
    return NULL;
}

static void check_nothing_stays(const Ordering *ordering, const Stmt *body)
{
    StmtList lets = {0};
    StmtList calls = stmt_find_all(ordering->cx, body, STMT_CALL);
    bool unrolls = false;
    vec_each (call, calls)
        unrolls |= is_unrolled(ordering, *call);
    if (unrolls)
        stmt_collect(ordering->cx, body, STMT_LET, &lets);
    vec_each (let, lets) {
        const Buffer *buffer = (*let)->buffer;
        const Stmt *call =
            buffer_is_on_device(ordering->device, buffer) ? interruption(ordering, body, calls, *let) : NULL;
        if (call)
            cx_fail_at(ordering->cx, call->location, "%s overwrites %s, where %s is still in use",
                       call->call.instr->meaning->name, buffer->memory, buffer->name);
    }
}

static void make_site(Ordering *ordering, Node *node, unsigned runners)
{
    int runner = __builtin_ctz(runners);
    node_make_site(node);
    map_put(ordering->cx, &ordering->runners, node, cx_copy(ordering->cx, &runner, sizeof runner));
}

/* Returns a bit for each queue that the statement uses, and for the CPU. Where there are several, makes sites within.
 */
static unsigned find_sites(Ordering *ordering, Node *node)
{
    const Stmt *stmt = node->stmt;
    if (stmt->kind == STMT_CALL && stmt->call.instr->queue) {
        unsigned own = 1U << device_queue(ordering->device, stmt->call.instr->queue);
        if (!reads_result(ordering, stmt) && !is_unrolled(ordering, stmt))
            return own;
        make_site(ordering, node, own); /* alone, so that each call is ordered */
        return own | 1U << CPU;
    }
    unsigned *parts = cx_array(ordering->cx, unsigned, node->child_count);
    unsigned runners = stmt->kind == STMT_CALL || stmt->kind == STMT_STORE ? 1U << CPU : 0;
    for (int i = 0; i < node->child_count; i++)
        runners |= parts[i] = find_sites(ordering, &node->children[i]);
    for (int i = 0; i < node->child_count && (runners & (runners - 1)); i++)
        if (parts[i] && !(parts[i] & (parts[i] - 1)))
            make_site(ordering, &node->children[i], parts[i]);
    return runners;
}

static bool conflict(const Touch *a, const Touch *b)
{
    return a->space == b->space && (a->writes || b->writes) && a->first < b->end && b->first < a->end;
}

static void fence(Ordering *ordering, Node *site)
{
    vec_last(site->visits).flags |= FENCES;
    ordering->turns.count = ordering->pending.count = 0;
    for (int from = 0; from < MAX_QUEUES; from++) {
        ordering->clocks[from] = (Clock){0};
        for (int to = 0; to < MAX_QUEUES; to++)
            ordering->waiters[from][to].count = 0;
    }
}

static void visit_cpu(Ordering *ordering, Node *site, const Stmt *stmt)
{
    Context *cx = ordering->cx;
    TouchList *touches = map_get(&ordering->cpu_touches, site);
    if (!touches) {
        touches = cx_new(cx, TouchList);
        *touches = touches_of_cpu(cx, ordering->device, stmt);
        map_put(cx, &ordering->cpu_touches, site, touches);
    }
    vec_each (touch, *touches) {
        ordering->cpu_has_written |= touch->writes;
        for (int i = 0; i < ordering->pending.count; i++)
            if (!touch->is_on_device && conflict(touch, &ordering->pending.items[i].touch))
                fence(ordering, site);
    }
}

/* Counts the tokens that may not have been taken when this turn sends another. */
static bool has_room_for_token(const Ordering *ordering, int from, int to, int turn)
{
    int taken_by = ordering->turns.items[turn - 1].clock.finished[to], left = ordering->waiters[from][to].count;
    int64_t outstanding = 1, most = ordering->device->most_tokens;
    while (left > 0 && outstanding <= most && ordering->waiters[from][to].items[--left] > taken_by)
        outstanding++;
    return !most || outstanding <= most;
}

/* Reduces `awaited` to the turns that need a token, and advances `clock` past them. False if tokens will not do. */
static bool plan_tokens(const Ordering *ordering, int queue, Clock *awaited, Clock *clock)
{
    Clock left = *awaited;
    for (*awaited = (Clock){0};;) {
        int from = 0; /* the latest first, as it may have waited for the others */
        for (int other = 0; other < MAX_QUEUES; other++) {
            left.finished[other] = left.finished[other] > clock->finished[other] ? left.finished[other] : 0;
            from = left.finished[other] > left.finished[from] ? other : from;
        }
        int turn = left.finished[from];
        if (!turn)
            return true;
        awaited->finished[from] = turn;
        if (!ordering->device->queues.items[queue].has_tokens_with[from] ||
            !has_room_for_token(ordering, from, queue, turn))
            return false;
        for (int other = 0; other < MAX_QUEUES; other++) {
            int finished = ordering->turns.items[turn - 1].clock.finished[other];
            clock->finished[other] = finished > clock->finished[other] ? finished : clock->finished[other];
        }
    }
}

/* Unrolled calls overlap each other, though their stores are in order; and they disturb the other queues' work. */
static bool must_wait(const Ordering *ordering, int queue, const Touch *touch, const Pending *other)
{
    const Queue *queues = ordering->device->queues.items;
    if (other->queue != queue)
        return queues[queue].is_unrolled || queues[other->queue].is_unrolled || conflict(touch, &other->touch);
    return queues[queue].is_unrolled && touch->writes != other->touch.writes && conflict(touch, &other->touch);
}

static void wait_for_conflicts(Ordering *ordering, Node *site, int queue)
{
    Clock awaited = {0}, clock = ordering->clocks[queue];
    clock.finished[queue] = 0; /* its own turns have only begun */
    vec_each (touch, ordering->touches)
        vec_each (other, ordering->pending)
            if (must_wait(ordering, queue, touch, other) && other->turn > awaited.finished[other->queue])
                awaited.finished[other->queue] = other->turn;
    if (!plan_tokens(ordering, queue, &awaited, &clock)) {
        fence(ordering, site);
        return;
    }
    ordering->clocks[queue] = clock;
    for (int from = 0; from < MAX_QUEUES; from++) {
        if (!awaited.finished[from])
            continue;
        const Turn *sender = &ordering->turns.items[awaited.finished[from] - 1];
        sender->site->visits.items[sender->visit].flags |= (unsigned)SIGNALS << queue;
        vec_last(site->visits).flags |= (unsigned)WAITS << from;
        vec_push(ordering->cx, &ordering->waiters[from][queue], ordering->turns.count + 1);
    }
}

/* Whatever conflicts with a touch that this one covers, and follows, conflicts with this one too. */
static void add_pending(Ordering *ordering, Pending new)
{
    int kept = 0;
    vec_each (old, ordering->pending) {
        bool covered = old->touch.space == new.touch.space && old->touch.first >= new.touch.first &&
                       old->touch.end <= new.touch.end;
        if (!covered || !(new.touch.writes || (old->queue == new.queue && !old->touch.writes)))
            ordering->pending.items[kept++] = *old;
    }
    ordering->pending.count = kept;
    vec_push(ordering->cx, &ordering->pending, new);
}

static void visit(Tracer *tracer, Node *site)
{
    Ordering *ordering = tracer->state;
    int queue = *(const int *)map_get(&ordering->runners, site);
    if (queue == CPU) {
        visit_cpu(ordering, site, site->stmt);
        return;
    }
    if (site->stmt->kind == STMT_CALL && reads_result(ordering, site->stmt))
        visit_cpu(ordering, site, site->stmt);
    touches_of_calls(tracer, ordering->device, site, &ordering->touches);
    if (!ordering->touches.count || tracer->cx->failed)
        return;
    wait_for_conflicts(ordering, site, queue);
    int turn = ordering->clocks[queue].finished[queue] = ordering->turns.count + 1;
    vec_push(tracer->cx, &ordering->turns, (Turn){site, site->visits.count - 1, ordering->clocks[queue]});
    vec_each (touch, ordering->touches) {
        if (!touch->is_on_device && ordering->cpu_has_written)
            vec_last(site->visits).flags |= PUBLISHES;
        ordering->cpu_has_written &= touch->is_on_device;
        if (!touch->is_on_device || !ordering->device->is_interlocked)
            add_pending(ordering, (Pending){*touch, queue, turn});
    }
}

static void add_control(const Ordering *ordering, const Node *site, unsigned flag, const Stmt *call, StmtList *list)
{
    Context *cx = ordering->cx;
    if (!stmt_is_empty(call))
        vec_push(cx, list, stmt_guard(cx, node_condition(cx, site, flag), call));
}

static void add_controls(const Ordering *ordering, Node *node)
{
    Context *cx = ordering->cx;
    const Device *device = ordering->device;
    for (int i = 0; i < node->child_count && !node->is_site; i++)
        add_controls(ordering, &node->children[i]);
    if (!node->is_site)
        return;
    int queue = *(const int *)map_get(&ordering->runners, node);
    add_control(ordering, node, FENCES, control_call(cx, device, CONTROL_FENCE, 0, 0), &node->before);
    add_control(ordering, node, PUBLISHES, control_call(cx, device, CONTROL_PUBLISH, 0, 0), &node->before);
    for (int other = 0; other < device->queues.count; other++) {
        add_control(ordering, node, (unsigned)WAITS << other, control_call(cx, device, CONTROL_WAIT, other, queue),
                    &node->before);
        add_control(ordering, node, (unsigned)SIGNALS << other, control_call(cx, device, CONTROL_SIGNAL, queue, other),
                    &node->after);
    }
}

const Proc *device_order(Context *cx, const Proc *proc, const Target *target)
{
    if (!stmt_calls_device(proc->body))
        return proc;
    Ordering ordering = {cx, target->device, written_by_device(cx, proc->body), .cpu_has_written = true};
    check_nothing_stays(&ordering, proc->body);
    Node *root = node_tree(cx, proc->body);
    unsigned runners = find_sites(&ordering, root);
    if (!(runners & (runners - 1)))
        make_site(&ordering, root, runners);
    trace(&(Tracer){cx, .visit = visit, .state = &ordering}, root);
    add_controls(&ordering, root);
    if (ordering.turns.count)
        vec_push(cx, &root->after, control_call(cx, target->device, CONTROL_FENCE, 0, 0));
    return cx->failed ? proc : device_follow_rows(cx, proc_with_body(cx, proc, node_rebuild(cx, root)), target);
}
