/* A C file of kernels: its names, and what stands before the kernels. */
#include "emit/emitter.h"

#include "base/embedded.h"
#include "syntax/lexer.h"

#include <string.h>

/* C and C++ keywords, and common macros. */
static const char keywords[] =
    "alignas alignof and asm auto bool break case catch char class const constexpr continue default delete do double "
    "else enum explicit extern false float for friend goto if inline int long namespace new not nullptr operator or "
    "private protected public register restrict return short signed sizeof static struct switch template this throw "
    "true try typedef typename typeof union unsigned using virtual void volatile while xor "
    "and_eq bitand bitor co_await co_return co_yield compl concept const_cast consteval constinit decltype "
    "dynamic_cast export mutable noexcept not_eq or_eq reinterpret_cast requires static_assert static_cast "
    "thread_local typeid xor_eq complex i386 stderr stdin stdout errno linux unix NULL _Bool";

/* What the generated code takes from headers or from its compiler. */
static const char reserved_words[] =
    "main memcpy memmove memset offsetof scratch thread closure pool_share thread_pool "
    "ceil ceilf cos cosf erf erff exp expf fabs fabsf floor floorf fmod fmodf log logf pow powf rint rintf round roundf "
    "sin sinf sqrt sqrtf tanh tanhf math_errhandling sched_priority";

static const char allow_unwritten_reads[] =
    "/* Whole tiles are copied and computed, with elements that were never written and on which no result depends. */\n"
    "#if defined(__GNUC__) && !defined(__clang__)\n"
    "#pragma GCC diagnostic ignored \"-Wuninitialized\"\n"
    "#pragma GCC diagnostic ignored \"-Wmaybe-uninitialized\"\n"
    "#endif\n\n";

/* GCC ignores the standard pragma, and contracts by default outside its strict modes. */
static const char forbid_contraction[] = "#if defined(__GNUC__) && !defined(__clang__)\n"
                                         "#pragma GCC optimize(\"fp-contract=off\")\n"
                                         "#else\n"
                                         "#pragma STDC FP_CONTRACT OFF\n"
                                         "#endif\n\n";

static void reserve_identifiers(CFile *file, const char *code)
{
    for (const char *name; (name = next_identifier(file->cx, &code));)
        if (*code != '}') /* not a placeholder */
            map_put_name(file->cx, &file->names, name, name);
}

bool c_is_keyword(Context *cx, const char *name)
{
    return names_find(text_words(cx, keywords), name) >= 0;
}

CFile *cfile_begin(Context *cx, const LowerOptions *options)
{
    CFile *file = cx_new(cx, CFile);
    *file = (CFile){.cx = cx, .options = *options, .functions = {.cx = cx}};
    reserve_identifiers(file, keywords);
    reserve_identifiers(file, reserved_words);
    vec_each (name, options->target->helper_names)
        if (!helper_exists(cx, *name))
            cx_fail(cx, "target %s defines the helper `%s`, but there is none of that name; see docs/targets.md",
                    options->target->name, *name);
    return file;
}

void cfile_simulate_device(CFile *file)
{
    file->simulates = true;
    text_printf(&file->functions, "void %s(int queue, uint64_t cycles);\n",
                cfile_claim_name(file, "tenon_device_spend"));
}

void cfile_use_instr(CFile *file, const Instr *instr)
{
    vec_each (used, file->instrs)
        if (*used == instr)
            return;
    vec_push(file->cx, &file->instrs, instr);
    /* So that a template's own names can never capture, or be hidden by, those in its arguments. */
    reserve_identifiers(file, instr->c_template);
    if (instr->micro_op)
        reserve_identifiers(file, "variant signature");
}

/* Names that start with "_" or end in "_t" belong to the C library. */
static const char *valid_name(Context *cx, const char *wanted)
{
    const char *name = lexer_valid_name(cx, wanted);
    size_t length = strlen(name);
    if (*name == '_' || helper_exists(cx, name))
        return cx_format(cx, "t%s", name);
    return length > 2 && strcmp(name + length - 2, "_t") == 0 ? cx_format(cx, "%s_", name) : name;
}

const char *cfile_claim_name(CFile *file, const char *wanted)
{
    return map_claim_name(file->cx, &file->names, valid_name(file->cx, wanted));
}

static bool is_visible(const void *state, const char *name)
{
    const Emitter *emitter = state;
    return names_find(emitter->in_scope, name) >= 0 || map_get_name(&emitter->file->names, name);
}

const char *emitter_bind(Emitter *emitter, const void *identity, const char *wanted)
{
    Context *cx = emitter->cx;
    const char *valid = valid_name(cx, wanted);
    if (strlen(valid) > 1 && valid[0] >= 'A' && valid[0] <= 'Z') /* it could be a header's macro */
        valid = cx_format(cx, "%s_", valid);
    const char *name = text_free_name(cx, valid, is_visible, emitter);
    vec_push(cx, &emitter->in_scope, name);
    if (identity)
        map_put(cx, &emitter->names, identity, name);
    return name;
}

const char *emitter_name(const Emitter *emitter, const void *identity)
{
    const char *name = map_get(&emitter->names, identity);
    return name ? name : "?";
}

void cfile_note_overlap(CFile *file, const Buffer *buffer)
{
    map_put(file->cx, &file->overlapped, buffer, buffer);
}

const char *emitter_restrict(const Emitter *emitter, const Buffer *buffer)
{
    return map_get(&emitter->file->overlapped, buffer) ? "" : "restrict ";
}

const char *cfile_kernels_text(const CFile *file)
{
    return text_string(&file->functions);
}

bool cfile_uses_threads(const CFile *file)
{
    return file->uses_threads;
}

static const char *instr_declarations(const CFile *file)
{
    Text text = {.cx = file->cx};
    NameList written = {0};
    vec_each (instr, file->instrs)
        vec_each (declaration, (*instr)->declarations)
            if (names_find(written, *declaration) < 0) {
                vec_push(file->cx, &written, *declaration);
                text_lines(&text, *declaration);
                text_add(&text, "\n");
            }
    return text_string(&text);
}

static bool mentions_any(Context *cx, const char *code, const char *words)
{
    for (const char *word; (word = next_identifier(cx, &words));)
        for (const char *at = strstr(code, word); at; at = strstr(at + 1, word))
            if ((at == code || !lexer_is_name_char(at[-1])) && !lexer_is_name_char(at[strlen(word)]))
                return true;
    return false;
}

static void write_target_includes(const CFile *file, bool of_intrinsics, Text *text)
{
    vec_each (include, file->options.target->includes)
        if (text_ends_with(*include, "intrin.h>") == of_intrinsics)
            text_printf(text, "#include %s\n", *include);
}

/* x86's intrinsics take longer to read than most kernels to compile, and only a first header can be precompiled.
 * Integer kernels get only the headers that a freestanding compiler has, and <string.h>. */
static void write_includes(const CFile *file, const char *code, Text *text)
{
    write_target_includes(file, true, text);
    text_add(text, "#include <stdbool.h>\n#include <stdint.h>\n");
    if (mentions_any(file->cx, code, "memcpy memmove memset"))
        text_add(text, "#include <string.h>\n");
    if (mentions_any(file->cx, code, "float double INFINITY NAN"))
        text_add(text, "#include <math.h>\n");
    write_target_includes(file, false, text);
    text_add(text, "\n");
}

const char *cfile_text(CFile *file)
{
    Context *cx = file->cx;
    const Target *target = file->options.target;
    const char *declarations = instr_declarations(file);
    Helpers helpers = {.target = target, .text = {.cx = cx}};
    helpers_define_used(&helpers, declarations);
    helpers_define_used(&helpers, text_string(&file->functions));
    Text code = helpers.text, text = {.cx = cx};
    text_add(&code, declarations);
    text_add(&code, text_string(&file->functions));

    if (file->uses_threads)
        text_printf(&text, "#define TENON_THREADS %d\n%s\n", file->options.threads,
                    embedded_text("runtime/thread_pool.c"));
    write_includes(file, text_string(&code), &text);
    if (file->speculates) /* before any macro: GCC looks at where the read is spelt */
        text_add(&text, allow_unwritten_reads);
    vec_each (declaration, target->declarations)
        text_lines(&text, *declaration);
    text_printf(&text, "%s%s\n", embedded_text("runtime/prelude.h"), embedded_text("runtime/placement.h"));
    if (file->options.strict_fp)
        text_add(&text, forbid_contraction);
    text_add(&text, text_string(&code));
    return text_string(&text);
}
