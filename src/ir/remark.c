#include "ir/remark.h"

#include "base/text.h"

#include <string.h>

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

void remarks_add(Context *cx, RemarkList *remarks, Remark remark)
{
    if (remark.why_not)
        remark.why_not = cx_substring(cx, remark.why_not, strcspn(remark.why_not, "\n"));
    vec_each (earlier, *remarks) {
        if (earlier->kind != remark.kind || !same_text(earlier->subject, remark.subject) ||
            !same_text(earlier->stage, remark.stage))
            continue;
        if (!remark.why_not)
            earlier->why_not = NULL;
        return;
    }
    vec_push(cx, remarks, remark);
}

void remarks_add_all(Context *cx, RemarkList *remarks, RemarkList more)
{
    vec_each (remark, more)
        remarks_add(cx, remarks, *remark);
}

Remark remark_on_accelerator(const char *why_not)
{
    return (Remark){REMARK_ACCELERATOR, REMARK_THE_ACCELERATOR, why_not, NULL};
}

const char *remarks_why_on_cpu(RemarkList remarks)
{
    const char *why = NULL;
    bool is_used = false;
    vec_each (remark, remarks) {
        if (remark->kind != REMARK_ACCELERATOR)
            continue;
        if (!remark->stage)
            return remark->why_not;
        is_used |= !remark->why_not;
        why = why ? why : remark->why_not;
    }
    return is_used ? NULL : why;
}

const char *remark_kind_name(RemarkKind kind)
{
    static const char *const names[] = {[REMARK_ACCELERATOR] = "accelerator",
                                        [REMARK_INSTRUCTION] = "instruction",
                                        [REMARK_FORM] = "form",
                                        [REMARK_VECTORS] = "vectors"};
    return names[kind];
}

static const char *line_like(Context *cx, RemarkList remarks, const Remark *first)
{
    NameList subjects = {0};
    vec_each (remark, remarks)
        if (same_text(remark->why_not, first->why_not) && same_text(remark->stage, first->stage))
            vec_push(cx, &subjects, remark->subject);
    const char *place = first->stage ? cx_format(cx, " in %s", first->stage) : "";
    if (!first->why_not)
        return cx_format(cx, "used%s: %s", place, text_join(cx, subjects, ", "));
    return cx_format(cx, "not used%s: %s: %s", place, text_join(cx, subjects, ", "), first->why_not);
}

NameList remarks_lines(Context *cx, RemarkList remarks)
{
    NameList lines = {0};
    for (int unused = 0; unused < 2; unused++)
        vec_each (remark, remarks) {
            const char *line = (remark->why_not != NULL) == unused ? line_like(cx, remarks, remark) : NULL;
            if (line && names_find(lines, line) < 0)
                vec_push(cx, &lines, line);
        }
    return lines;
}
