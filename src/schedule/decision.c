#include "schedule/decision.h"

#include <string.h>

void shortlist_add(Shortlist *list, Option option)
{
    int at = list->count < list->most ? list->count++ : list->most;
    for (; at > 0 && option.estimate < list->options[at - 1].estimate; at--)
        list->options[at] = list->options[at - 1];
    list->options[at] = option;
}

static const Decision *decisions_find(DecisionList decisions, const char *name)
{
    vec_each (decision, decisions)
        if (strcmp(decision->name, name) == 0)
            return decision;
    return NULL;
}

int decisions_make(Context *cx, Decisions *decisions, const char *kind, const Option *options, int count)
{
    if (!decisions || count < 2)
        return 0;
    int earlier = 0, position = decisions->made.count;
    vec_each (made, decisions->made)
        earlier += strcmp(made->kind, kind) == 0;
    Decision decision = {cx_format(cx, "%s", kind), cx_format(cx, "%s#%d", kind, earlier), .count = count};
    const Decision *wanted = decisions_find(decisions->wanted, decision.name);
    if (wanted)
        decision.pick = wanted->pick % count;
    else if (position < decisions->wanted_in_order.count)
        decision.pick = decisions->wanted_in_order.items[position] % count;
    decision.options = options ? cx_copy(cx, options, sizeof *options * (size_t)count) : NULL;
    vec_push(cx, &decisions->made, decision);
    return decision.pick;
}
