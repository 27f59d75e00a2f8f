/* TFLite's loops and branches. A variable that one of them may assign is passed on like any other of its values. */
#include "import/flow.h"
#include "import/tflite/operators.h"

static void add_all(Context *cx, ViewList *list, ViewList more)
{
    vec_append(cx, list, more);
}

static bool may_assign(TfliteNode *node)
{
    return tflite_assigns(node, tflite_option(node, 0, TYPE_I32)) ||
           tflite_assigns(node, tflite_option(node, 1, TYPE_I32));
}

/* Those that have values, if one of the two subgraphs assigns any. */
static VariableList variables_at_stake(TfliteNode *node)
{
    VariableList chosen = {0};
    if (!may_assign(node))
        return chosen;
    vec_each (item, *node->variables) {
        Variable *variable = *item;
        if (variable->current ||
            (variable->initial && tflite_read_variable(node->builder, variable, variable->initial)))
            vec_push(node->cx, &chosen, variable);
    }
    return chosen;
}

static ViewList values_of(Context *cx, VariableList variables)
{
    ViewList values = {0};
    vec_each (variable, variables)
        vec_push(cx, &values, view_of(cx, (*variable)->current));
    return values;
}

/* From the last of the views. */
static void assign_all(VariableList variables, ViewList views)
{
    for (int i = 0; i < variables.count && views.count >= variables.count; i++)
        variables.items[i]->current = views.items[views.count - variables.count + i]->base;
}

/* False after an error, and if the subgraph had a problem of its own. */
static bool run(TfliteNode *node, int field, ViewList arguments, int result_count, ViewList *results)
{
    if (!tflite_run_subgraph(node, tflite_option(node, field, TYPE_I32), arguments, results))
        return false;
    return results->count == result_count ||
           cx_fail(node->cx, "one of its subgraphs has %d results, but it must have %d", results->count, result_count);
}

/* A variable that got its first value within a region would have none if that did not run. */
static void check_assignments(TfliteNode *node, VariableList passed_on)
{
    const StateList states = node->builder->graph->states;
    vec_each (item, *node->variables) {
        const Variable *variable = *item;
        bool is_known =
            !variable->current || (variable->state && states.items[variable->state - 1].value == variable->current);
        vec_each (other, passed_on)
            is_known |= *other == variable;
        if (!is_known && may_assign(node))
            cx_fail(node->cx, "it assigns a variable that has no value before it; give the variable an initial value");
    }
}

static void import_while(TfliteNode *node)
{
    enum { CONDITION, BODY };
    Context *cx = node->cx;
    Builder *builder = node->builder;
    if (node->declared.count != node->inputs.count) {
        cx_fail(cx, "it lists %d results, but it gives %d", node->declared.count, node->inputs.count);
        return;
    }
    OpenRegion loop = {0};
    VariableList variables = variables_at_stake(node);
    ViewList arguments = {0}, held = values_of(cx, variables), condition, given, next = {0};
    for (int i = 0; i < node->inputs.count; i++) {
        bool is_constant = tflite_passes_on(node, tflite_option(node, BODY, TYPE_I32), i);
        builder->name = node->declared.items[i]->name;
        vec_push(cx, &arguments,
                 is_constant ? node->inputs.items[i] : build_carry(builder, &loop, node->inputs.items[i]));
    }
    vec_each (value, held)
        *value = build_carry(builder, &loop, *value);
    assign_all(variables, held);
    build_loop(builder, &loop, 0);
    if (run(node, CONDITION, arguments, 1, &condition))
        build_while(builder, condition.items[0]);
    for (int i = 0; i < variables.count; i++)
        if (variables.items[i]->current != held.items[i]->base)
            cx_fail(cx, "its condition assigns a variable, which is not supported; do that in its body");
    if (!run(node, BODY, arguments, arguments.count, &given) || node->has_problems)
        return;
    check_assignments(node, variables);
    for (int i = 0; i < arguments.count; i++)
        if (arguments.items[i] != node->inputs.items[i])
            vec_push(cx, &next, given.items[i]);
    add_all(cx, &next, values_of(cx, variables));
    ViewList results = build_repeat(builder, &loop, next);
    for (int i = 0, taken = 0; i < arguments.count && !cx->failed; i++)
        tflite_give(node, arguments.items[i] == node->inputs.items[i] ? arguments.items[i] : results.items[taken++]);
    assign_all(variables, results);
}

static void import_if(TfliteNode *node)
{
    enum { THEN, ELSE };
    Context *cx = node->cx;
    const View *condition = node->inputs.items[0];
    ViewList arguments = {node->inputs.items + 1, node->inputs.count - 1, 0}, results = {0}, sides[2];
    int count = node->declared.count;
    if (view_is_constant(condition)) {
        run(node, view_real(condition, 0) != 0 ? THEN : ELSE, arguments, count, &results);
    } else {
        OpenRegion branch = {0};
        VariableList variables = variables_at_stake(node);
        ViewList held = values_of(cx, variables);
        build_if(node->builder, &branch, condition);
        for (int side = THEN; side <= ELSE; side++) {
            assign_all(variables, held);
            if (!run(node, side, arguments, count, &sides[side]) || node->has_problems)
                continue;
            check_assignments(node, variables);
            add_all(cx, &sides[side], values_of(cx, variables));
            if (side == THEN)
                build_else(node->builder, &branch, sides[side]);
            else
                results = build_end_if(node->builder, &branch, sides[side]);
        }
        assign_all(variables, results);
    }
    for (int i = 0; i < count && !cx->failed && !node->has_problems; i++)
        tflite_give(node, results.items[i]);
}

const TfliteOperator tflite_control_operators[] = {
    {"IF", 92, 1, MAX_OPERATOR_INPUTS, import_if, NULL},
    {"WHILE", 93, 0, MAX_OPERATOR_INPUTS, import_while, NULL},
    {0},
};
