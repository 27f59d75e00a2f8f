#include "target/helper.h"

#include "base/text.h"

#include <stdlib.h>
#include <string.h>

static const char *const spellings[] = {
#define AS_SPELLING(action, spelling) [action] = (spelling),
    HELPER_ACTIONS(AS_SPELLING)
#undef AS_SPELLING
};

const char *helper_type(Context *cx, Type type, int64_t lanes)
{
    return lanes > 1 ? cx_format(cx, "%sx%d", type_name(type), (int)lanes) : type_name(type);
}

const char *helper_op_word(Op op)
{
    static const char *const words[OP_COUNT] = {
        [OP_ADD] = "add",     [OP_SUB] = "sub",        [OP_MUL] = "mul",       [OP_DIV] = "div",     [OP_MOD] = "mod",
        [OP_SHL] = "shl",     [OP_SHR] = "shr",        [OP_NEG] = "neg",       [OP_BIT_AND] = "and", [OP_BIT_OR] = "or",
        [OP_BIT_XOR] = "xor", [OP_BIT_NOT] = "invert", [OP_SELECT] = "select", [OP_LT] = "lt",       [OP_LE] = "le",
        [OP_GT] = "gt",       [OP_GE] = "ge",          [OP_EQ] = "eq",         [OP_NE] = "ne"};
    return words[op] ? words[op] : op_facts[op].spelling;
}

/* The length of the name of the numeric type that `text` starts with, or 0. */
static size_t read_type(const char *text, Type *type)
{
    for (Type candidate = TYPE_I8; candidate < TYPE_INDEX; candidate++)
        if (strncmp(text, type_name(candidate), strlen(type_name(candidate))) == 0) {
            *type = candidate;
            return strlen(type_name(candidate));
        }
    return 0;
}

const char *helper_name(Context *cx, Helper helper)
{
    const char *spelling = spellings[helper.action], *mark = spelling + strcspn(spelling, "#%");
    const char *word = *mark == '#' ? helper_op_word(helper.op) : *mark ? type_name(helper.other) : "";
    return cx_format(cx, "%s%.*s%s%s", helper_type(cx, helper.type, helper.lanes), (int)(mark - spelling), spelling,
                     word, mark + (*mark != '\0'));
}

bool helper_names_other_type(Helper helper)
{
    return strchr(spellings[helper.action], '%');
}

static bool read_action(const char *text, const char *spelling, Helper *helper)
{
    for (; *spelling && *spelling != '#'; spelling++) {
        size_t length = *spelling == '%' ? read_type(text, &helper->other) : *text == *spelling;
        if (!length)
            return false;
        text += length;
    }
    for (int op = 0; *spelling && op < OP_COUNT; op++)
        if (strcmp(text, helper_op_word(helper->op = (Op)op)) == 0)
            return true;
    return !*spelling && !*text;
}

bool helper_read_name(Context *cx, const char *name, Helper *helper)
{
    *helper = (Helper){.lanes = 1};
    char *rest = (char *)name + read_type(name, &helper->type);
    if (rest == name)
        return false;
    if (rest[0] == 'x' && rest[1] > '0' && rest[1] <= '9')
        helper->lanes = strtol(rest + 1, &rest, 10);
    if (helper->lanes > 256 || (helper->lanes & (helper->lanes - 1)))
        return false;
    for (int action = 0; action < COUNT_OF(spellings); action++) {
        *helper = (Helper){(Action)action, helper->type, helper->lanes, .other = helper->type};
        if (read_action(rest, spellings[action], helper))
            return *rest ? helper_portable(cx, *helper).signature != NULL : helper->lanes > 1;
    }
    return false;
}

const char *helper_own_body(Context *cx, const Target *target, Helper helper)
{
    return map_get_name(&target->helpers, helper_name(cx, helper));
}

static const char *limit_text(Context *cx, Type type, bool upper)
{
    bool is_signed = type_class(type) == CLASS_SIGNED;
    return is_signed || upper
               ? cx_format(cx, "%sINT%d_%s", is_signed ? "" : "U", 8 * type_bytes(type), upper ? "MAX" : "MIN")
               : "0";
}

static const char *expand_letter(Context *cx, const Helper *helper, char letter)
{
    Type type = helper->type;
    int bytes = type_bytes(type);
    bool vector = helper->lanes > 1;
    switch (letter) {
    case 'T': return type_c_name(type);
    case 't': return type_name(type);
    case 'O': return type_c_name(helper->other);
    case 'o': return type_name(helper->other);
    case 'V': return vector ? helper_type(cx, type, helper->lanes) : type_c_name(type);
    case 'U':
        return vector       ? helper_type(cx, type_integer(bytes, false), helper->lanes)
               : bytes == 8 ? "uint64_t"
                            : "uint32_t";
    case 'M': return vector ? helper_type(cx, type_integer(bytes, true), helper->lanes) : "bool";
    case 'H': return helper_type(cx, type, helper->lanes);
    case 'I': return bytes == 8 ? "0x7ff0000000000000" : "0x7f800000";
    case 'N': return cx_format(cx, "%ld", helper->lanes);
    case 'B': return cx_format(cx, "%d", 8 * bytes);
    case 'f': return type == TYPE_F32 ? "f" : "";
    case '=': return c_operator(helper->op);
    case '[':
    case ']': return limit_text(cx, helper->other, letter == ']');
    default: return limit_text(cx, type, letter == '>');
    }
}

static const char *expand(Context *cx, const Helper *helper, const char *form)
{
    Text text = {.cx = cx};
    for (const char *c = form; *c; c++) {
        if (*c == '@' || *c == '$')
            text_add(&text, *c == '@' ? helper_name(cx, *helper) : expand_letter(cx, helper, *++c));
        else
            text_append(&text, c, 1);
    }
    return text_string(&text);
}

HelperCode helper_code(Context *cx, const Target *target, Helper helper)
{
    HelperCode code = helper_portable(cx, helper);
    const char *own = helper_own_body(cx, target, helper);
    if (!code.signature)
        return (HelperCode){.body = own};
    return (HelperCode){expand(cx, &helper, code.signature), own ? own : expand(cx, &helper, code.body),
                        !own && code.by_lanes};
}
