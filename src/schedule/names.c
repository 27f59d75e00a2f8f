/* How a schedule names loops, stages and buffers. A loop is, in this order: a name that the schedule has bound; the
 * only loop of that name; STAGE.INDEX; or, where nothing else tells namesakes apart, `i_2` for the second `i` in the
 * text. Stages that share a label are numbered in the same way, and are also one stage if they make up a sequence. */
#include "schedule/schedule.h"

#include "base/text.h"
#include "ir/walk.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_CHOICES = 64 }; /* in a message, or of stages to name a loop by */

static void collect_stages(Context *cx, const Stmt *stmt, const char *label, StmtList *found)
{
    if (stmt->label && (!label || strcmp(stmt->label, label) == 0)) {
        vec_push(cx, found, stmt);
        if (label)
            return;
    }
    for (int i = 0; i < stmt_child_count(stmt); i++)
        collect_stages(cx, stmt_child(stmt, i), label, found);
}

/* NULL for all of them. */
static StmtList stages_labelled(const Schedule *schedule, const char *label)
{
    StmtList found = {0};
    collect_stages(schedule->cx, schedule->proc->body, label, &found);
    return found;
}

static StmtList keep_loops_called(StmtList loops, const char *name)
{
    int count = 0;
    vec_each (loop, loops)
        if (strcmp((*loop)->loop.var->name, name) == 0)
            loops.items[count++] = *loop;
    loops.count = count;
    return loops;
}

static StmtList loops_in(Context *cx, const Stmt *root)
{
    return stmt_find_all(cx, root, STMT_FOR);
}

static StmtList loops_called(const Schedule *schedule, const char *name)
{
    return keep_loops_called(loops_in(schedule->cx, schedule->proc->body), name);
}

static StmtList only(Context *cx, const Stmt *stmt)
{
    StmtList list = {0};
    if (stmt)
        vec_push(cx, &list, stmt);
    return list;
}

typedef StmtList Lookup(const Schedule *schedule, const char *name);

/* More underscores make the same number, in case `i_2` is itself a name. */
static StmtList look_up_numbered(const Schedule *schedule, const char *name, Lookup *lookup)
{
    StmtList found = lookup(schedule, name);
    const char *underscore = strrchr(name, '_');
    if (found.count || !underscore || strspn(underscore + 1, "0123456789") != strlen(underscore + 1))
        return found;
    long number = strtol(underscore + 1, NULL, 10);
    for (; underscore > name && *underscore == '_'; underscore--) {
        StmtList namesakes = lookup(schedule, cx_substring(schedule->cx, name, (size_t)(underscore - name)));
        if (namesakes.count > 1 && number >= 1 && number <= namesakes.count)
            return only(schedule->cx, namesakes.items[number - 1]);
    }
    return found;
}

static StmtList stages_meant(const Schedule *schedule, const char *name)
{
    return look_up_numbered(schedule, name, stages_labelled);
}

static StmtList loops_of_stage(const Schedule *schedule, const char *label, const char *index)
{
    Context *cx = schedule->cx;
    StmtList stages = stages_meant(schedule, label), found = {0};
    vec_each (stage, stages) {
        StmtList loops = keep_loops_called(loops_in(cx, *stage), index);
        if (!loops.count) {
            StmtList around = keep_loops_called(stmt_enclosing_loops(cx, schedule->proc->body, *stage), index);
            loops = only(cx, around.count ? vec_last(around) : NULL);
        }
        vec_each (loop, loops)
            if (!stmts_have(found, *loop))
                vec_push(cx, &found, *loop);
    }
    return found;
}

static const LoopName *binding_of(const Schedule *schedule, const char *name)
{
    for (int i = schedule->loop_names.count - 1; i >= 0; i--)
        if (strcmp(schedule->loop_names.items[i].name, name) == 0)
            return &schedule->loop_names.items[i];
    return NULL;
}

static StmtList loops_meant(const Schedule *schedule, const char *name)
{
    const LoopName *bound = binding_of(schedule, name);
    const Stmt *loop = bound ? stmt_find_loop(schedule->proc->body, bound->var) : NULL;
    if (loop || (bound && bound->replaced_by))
        return only(schedule->cx, loop);
    const char *dot = strrchr(name, '.');
    if (dot)
        return loops_of_stage(schedule, cx_substring(schedule->cx, name, (size_t)(dot - name)), dot + 1);
    return look_up_numbered(schedule, name, loops_called);
}

static bool means(const Schedule *schedule, Lookup *meant, const char *name, const Stmt *stmt)
{
    StmtList found = meant(schedule, name);
    return found.count == 1 && found.items[0] == stmt;
}

static const char *numbered_name(const Schedule *schedule, Lookup *meant, StmtList namesakes, const char *name,
                                 const Stmt *stmt)
{
    int position = 0;
    while (position < namesakes.count && namesakes.items[position] != stmt)
        position++;
    static const char underscores[] = "________";
    for (int count = 1; count < COUNT_OF(underscores); count++) {
        const char *numbered = cx_format(schedule->cx, "%s%.*s%d", name, count, underscores, position + 1);
        if (means(schedule, meant, numbered, stmt))
            return numbered;
    }
    return name;
}

const char *schedule_stage_name(Schedule *schedule, const Stmt *stage)
{
    StmtList namesakes = stages_labelled(schedule, stage->label);
    return namesakes.count == 1 ? stage->label : numbered_name(schedule, stages_meant, namesakes, stage->label, stage);
}

const char *schedule_loop_name(Schedule *schedule, const Expr *var)
{
    Context *cx = schedule->cx;
    const Stmt *loop = stmt_find_loop(schedule->proc->body, var);
    if (!loop || means(schedule, loops_meant, var->name, loop))
        return var->name;
    vec_each (bound, schedule->loop_names)
        if (bound->var == var && binding_of(schedule, bound->name) == bound)
            return bound->name;
    StmtList stages = {0};
    collect_stages(cx, loop, NULL, &stages);
    stages.count = stages.count < MAX_CHOICES ? stages.count : MAX_CHOICES;
    vec_each (stage, stages) {
        const char *plain = cx_format(cx, "%s.%s", (*stage)->label, var->name);
        if (means(schedule, loops_meant, plain, loop))
            return plain;
        const char *numbered = cx_format(cx, "%s.%s", schedule_stage_name(schedule, *stage), var->name);
        if (means(schedule, loops_meant, numbered, loop))
            return numbered;
    }
    return numbered_name(schedule, loops_meant, loops_called(schedule, var->name), var->name, loop);
}

static void add_names(Schedule *schedule, StmtList stmts, bool as_loops, NameList *names)
{
    stmts.count = stmts.count < MAX_CHOICES ? stmts.count : MAX_CHOICES;
    vec_each (stmt, stmts)
        vec_push(schedule->cx, names,
                 as_loops ? schedule_loop_name(schedule, (*stmt)->loop.var) : schedule_stage_name(schedule, *stmt));
}

const char *stage_label(Context *cx, const Stmt *stmt)
{
    if (stmt->kind != STMT_SEQ || stmt_find(stmt, STMT_FOR) || stmt_find(stmt, STMT_CALL))
        return stmt->label;
    StmtList stores = stmt_find_all(cx, stmt, STMT_STORE);
    const char *label = stores.count ? vec_last(stores)->label : "";
    int count = 0;
    vec_each (store, stores) {
        bool is_own = strcmp((*store)->label, label) == 0;
        if (!is_own && !stmt_find_let(stmt, (*store)->store.target->buffer) &&
            strcmp((*store)->label, cx_format(cx, "%s_init", label)) != 0)
            return NULL;
        count += is_own;
    }
    return count > 1 ? label : NULL;
}

/* The sequence that these namesakes make up, or NULL. */
static const Stmt *joint_stage(const Schedule *schedule, StmtList stages)
{
    StmtList path = stmt_path(schedule->cx, schedule->proc->body, stages.items[0]);
    vec_each (stmt, path)
        if ((*stmt)->kind == STMT_SEQ && stmt_contains(*stmt, vec_last(stages)) && stage_label(schedule->cx, *stmt))
            return strcmp(stage_label(schedule->cx, *stmt), stages.items[0]->label) == 0 ? *stmt : NULL;
    return NULL;
}

static const Stmt *find(Schedule *schedule, const char *name, bool among_loops, bool among_stages)
{
    Context *cx = schedule->cx;
    if (cx->failed)
        return NULL;
    StmtList found = among_loops ? loops_meant(schedule, name) : (StmtList){0};
    bool are_loops = found.count > 0;
    if (!are_loops && among_stages)
        found = stages_meant(schedule, name);
    if (found.count == 1)
        return found.items[0];
    if (found.count > 1 && !are_loops && joint_stage(schedule, found))
        return joint_stage(schedule, found);
    NameList choices = {0};
    const LoopName *bound = among_loops ? binding_of(schedule, name) : NULL;
    if (found.count > 1) {
        add_names(schedule, found, are_loops, &choices);
        cx_fail(cx, "`%s` is ambiguous: %d %s have that name; say which: %s", name, found.count,
                are_loops ? "loops" : "stages", text_join(cx, choices, ", "));
        return NULL;
    }
    if (among_loops)
        add_names(schedule, loops_in(cx, schedule->proc->body), true, &choices);
    if (among_stages)
        add_names(schedule, stages_labelled(schedule, NULL), false, &choices);
    const char *what = !among_stages ? "loop" : among_loops ? "loop or stage" : "stage";
    if (bound && bound->replaced_by)
        cx_fail(cx, "the loop `%s` was replaced by `%s`; the choices are %s", name, bound->replaced_by,
                text_join(cx, choices, ", "));
    else
        cx_fail(cx, "`%s` has no %s `%s`%s", schedule->proc->name, what, name, text_suggest(cx, name, choices));
    return NULL;
}

const Stmt *schedule_find_loop(Schedule *schedule, const char *name)
{
    return find(schedule, name, true, false);
}

const Stmt *schedule_find_stage(Schedule *schedule, const char *label)
{
    return find(schedule, label, false, true);
}

const Stmt *schedule_find_place(Schedule *schedule, const char *name)
{
    return find(schedule, name, true, true);
}

const Buffer *schedule_find_buffer(Schedule *schedule, const char *name)
{
    Context *cx = schedule->cx;
    BufferList buffers = {0};
    vec_append(cx, &buffers, schedule->proc->params);
    vec_each (let, stmt_find_all(cx, schedule->proc->body, STMT_LET))
        vec_push(cx, &buffers, (*let)->buffer);
    NameList choices = {0};
    const Buffer *found = NULL;
    vec_each (buffer, buffers) {
        vec_push(cx, &choices, (*buffer)->name);
        if (strcmp((*buffer)->name, name) != 0)
            continue;
        if (found)
            cx_fail(cx, "`%s` is ambiguous: several buffers have that name; rename one", name);
        found = *buffer;
    }
    if (!found)
        cx_fail(cx, "`%s` has no buffer `%s`%s", schedule->proc->name, name, text_suggest(cx, name, choices));
    return cx->failed ? NULL : found;
}
