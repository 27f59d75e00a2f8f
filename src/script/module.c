/* The top level of a script: its functions, in a module or not, and the constants that they may name. */
#include "script/tree.h"

#include "base/file.h"
#include "base/text.h"

#include <string.h>

static const char *skip_comments(const char *text)
{
    for (text += strspn(text, " \t\n;"); *text == '#'; text += strspn(text, " \t\n;"))
        text += strcspn(text, "\n");
    return text;
}

bool script_recognizes(const Source *source)
{
    static const char *const own_words[] = {"kernel", "instr", "graph", "schedule", "replace", "size"};
    const char *start = skip_comments(source->text);
    for (int i = 0; i < COUNT_OF(own_words); i++) {
        size_t length = strlen(own_words[i]);
        if (!strncmp(start, own_words[i], length) && strspn(start + length, " \t\n") &&
            *skip_comments(start + length) != '=')
            return false;
    }
    return strstr(source->text, "prim_func") || strstr(source->text, "primfn(") ||
           path_has_extension(source->path, ".py");
}

const char *module_builtin(Context *cx, const ScriptModule *module, const Node *node)
{
    const char *path = node_path(cx, node->kind == NODE_CALL || node->kind == NODE_INDEX ? node->parts.items[0] : node);
    vec_each (prefix, module->prefixes) {
        size_t length = strlen(*prefix);
        if (!strncmp(path, *prefix, length) && path[length] == '.')
            return path + length + 1;
    }
    return "";
}

static bool is_prim_func(Context *cx, const ScriptModule *module, const Node *function)
{
    vec_each (decorator, function->parts.items[0]->parts)
        if (!strcmp(module_builtin(cx, module, *decorator), "prim_func"))
            return true;
    return false;
}

static const Node *find_function(const ScriptModule *module, const char *name)
{
    vec_each (function, module->functions)
        if (!strcmp((*function)->text, name))
            return *function;
    return NULL;
}

/* True if running it could only give a value. */
static bool is_constant(Context *cx, const ScriptModule *module, const Node *node)
{
    bool constant = node->kind != NODE_CALL || (*module_builtin(cx, module, node) &&
                                                strncmp(node_path(cx, node->parts.items[0]), "tvm.", 4) != 0 &&
                                                strcmp(module_builtin(cx, module, node), "Schedule") != 0);
    vec_each (part, node->parts)
        constant &= !*part || is_constant(cx, module, *part);
    return constant;
}

static bool record_assignment(Context *cx, ScriptModule *module, const Node *target, const Node *value)
{
    if (target->kind == NODE_NAME && map_get_name(&module->assignments, target->text))
        return cx_fail_at(cx, target->location,
                          "`%s` is given a value twice; Tenon does not run the script, so it needs one", target->text);
    if (target->kind == NODE_NAME)
        map_put_name(cx, &module->assignments, target->text, value);
    if (target->kind != NODE_LIST || value->kind != NODE_LIST || target->parts.count != value->parts.count)
        return target->kind == NODE_NAME;
    for (int i = 0; i < target->parts.count; i++)
        if (!record_assignment(cx, module, target->parts.items[i], value->parts.items[i]))
            return false;
    return true;
}

static bool only_describes(Context *cx, const Node *node)
{
    const char *callee = node->kind == NODE_CALL ? node_path(cx, node->parts.items[0]) : "";
    return node->kind == NODE_STRING || !strcmp(callee, "print") || text_ends_with(callee, ".show") ||
           text_ends_with(callee, ".module_attrs");
}

static bool record(Context *cx, ScriptModule *module, const Node *node)
{
    if (node->kind == NODE_DEF && find_function(module, node->text))
        return cx_fail_at(cx, node->location, "this file already has a function `%s`", node->text);
    if (node->kind == NODE_DEF)
        vec_push(cx, &module->functions, node);
    if (node->kind == NODE_KEYWORD && !strcmp(node->text, "import"))
        vec_each (alias, node->parts)
            vec_push(cx, &module->prefixes, (*alias)->text);
    if (node->kind == NODE_ASSIGN) {
        const Node *value = node->parts.items[2];
        return value && !strcmp(node->text, "=") && is_constant(cx, module, value) &&
               record_assignment(cx, module, node->parts.items[0], value);
    }
    return node->kind == NODE_DEF || node->kind == NODE_KEYWORD || only_describes(cx, node);
}

static void record_all(Context *cx, ScriptModule *module, const Node *body)
{
    vec_each (line, body->parts)
        if ((*line)->kind == NODE_CLASS)
            record_all(cx, module, (*line)->parts.items[1]);
        else if (!cx->failed && !record(cx, module, *line))
            cx_fail_at(cx, (*line)->location,
                       "this line would have to be run, and Tenon only reads functions and constants; run a program "
                       "with `python -m tenon.tvm`");
}

static Location locate(const Source *source, const char *at)
{
    return (Location){source, (int)(at - source->text)};
}

const ScriptModule *script_parse(Context *cx, const Source *source)
{
    const char *marker = strstr(source->text, "prim_func"), *older = strstr(source->text, "primfn(");
    if (older && !marker)
        cx_fail_at(cx, locate(source, older),
                   "`primfn` is TVM's older text format, not TVMScript; print the module with `.script()`");
    const Node *body = tree_parse(cx, source);
    if (!body)
        return NULL;
    ScriptModule *module = cx_new(cx, ScriptModule);
    module->source = source;
    module->is_current =
        strstr(source->text, "tirx.") || strstr(source->text, "tirx as") || strstr(source->text, "s_tir=");
    module->prefixes = text_words(cx, "T Ts tir tirx tvm.tir tvm.tirx tvm.script.tir tvm.script.tirx");
    record_all(cx, module, body);
    const char *definition = marker ? strstr(marker, "def ") : NULL;
    if (!module->functions.count && definition && definition < marker + strcspn(marker, "\n"))
        tree_refuse_one_line(cx, locate(source, definition)); /* a comment has swallowed it all */
    if (!script_function_names(cx, module).count)
        cx_fail(cx, "%s has no function marked `@T.prim_func`", source->path);
    return cx->failed ? NULL : module;
}

NameList script_function_names(Context *cx, const ScriptModule *module)
{
    NameList names = {0};
    vec_each (function, module->functions)
        if (is_prim_func(cx, module, *function))
            vec_push(cx, &names, (*function)->text);
    return names;
}

const Node *module_function(Context *cx, const ScriptModule *module, const char *maybe_name)
{
    NameList names = script_function_names(cx, module);
    const char *path = module->source->path, *name = maybe_name ? maybe_name : "main";
    const Node *function = find_function(module, name);
    if (!function && !maybe_name && names.count == 1)
        function = find_function(module, names.items[0]);
    if (!function && maybe_name)
        cx_fail(cx, "--entry %s: %s has no such function%s", name, path, text_suggest(cx, name, names));
    else if (!function)
        cx_fail(cx, "%s has several functions; choose one with --entry: %s", path, text_join(cx, names, ", "));
    else if (!is_prim_func(cx, module, function))
        cx_fail_at(cx, function->location, "`%s` is not a `@T.prim_func`; choose one with --entry: %s", name,
                   text_join(cx, names, ", "));
    return cx->failed ? NULL : function;
}
