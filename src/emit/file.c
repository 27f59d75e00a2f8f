/* A C file of kernels: its names, and what stands before the kernels. */
#include "emit/emitter.h"

#include "base/embedded.h"
#include "emit/wrap.h"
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
    "main memcpy memmove memset offsetof scratch thread closure pool_share thread_pool tenon_word tenon_copy_words tenon_fill_words "
    "ceil ceilf cos cosf erf erff exp expf fabs fabsf floor floorf fmod fmodf log logf pow powf rint rintf round roundf "
    "sin sinf sqrt sqrtf tanh tanhf math_errhandling sched_priority";

/* GCC ignores the standard pragma, and contracts by default outside its strict modes. */
static const char forbid_contraction[] = "#if defined(__GNUC__) && !defined(__clang__)\n"
                                         "#pragma GCC optimize(\"fp-contract=off\")\n"
                                         "#else\n"
                                         "#pragma STDC FP_CONTRACT OFF\n"
                                         "#endif\n\n";

static void reserve_identifiers(CFile *file, const char *code)
{
    vec_each (name, c_identifiers(file->cx, code))
        map_put_name(file->cx, &file->names, *name, *name);
}

bool c_is_keyword(const char *name)
{
    return text_has_word(keywords, name);
}

CFile *cfile_begin(Context *cx, const LowerOptions *options)
{
    CFile *file = cx_make(cx, CFile, .cx = cx, .options = *options, .helpers = {.cx = cx}, .functions = {.cx = cx});
    reserve_identifiers(file, keywords);
    reserve_identifiers(file, reserved_words);
    vec_each (name, options->target->helper_names)
        if (!helper_read_name(cx, *name, &(Helper){0}))
            cx_fail(cx, "target %s defines the helper `%s`, but there is none of that name; see docs/targets.md",
                    options->target->name, *name);
    return file;
}

void cfile_use_instr(CFile *file, const Instr *instr)
{
    vec_each (used, file->instrs)
        if (*used == instr)
            return;
    vec_push(file->cx, &file->instrs, instr);
    vec_each (declaration, instr->declarations)
        cfile_use_c(file, *declaration);
    cfile_use_c(file, instr->c_template);
    /* So that a template's own names can never capture, or be hidden by, those in its arguments. */
    reserve_identifiers(file, instr->c_template);
    if (instr->micro_op)
        reserve_identifiers(file, "variant signature");
}

/* Names that start with "_" or end in "_t" belong to the C library. */
static const char *valid_name(Context *cx, const char *wanted)
{
    const char *name = lexer_valid_name(cx, wanted);
    if (*name == '_' || helper_read_name(cx, name, &(Helper){0}))
        return cx_format(cx, "t%s", name);
    return text_ends_with(name, "_t") ? cx_format(cx, "%s_", name) : name;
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

void cfile_note_constant(CFile *file, const Buffer *param)
{
    map_put(file->cx, &file->constants, param, param);
}

const char *emitter_restrict(const Emitter *emitter, const Buffer *buffer)
{
    return map_get(&emitter->file->overlapped, buffer) ? "" : "restrict ";
}

const char *cfile_kernels_text(const CFile *file)
{
    return c_wrap_lines(file->cx, text_string(&file->functions));
}

bool cfile_uses_threads(const CFile *file)
{
    return file->uses_threads;
}

static const char *instr_declarations(const CFile *file)
{
    Text text = {.cx = file->cx};
    NameList distinct = {0};
    vec_each (instr, file->instrs)
        names_add_all(file->cx, &distinct, (*instr)->declarations);
    vec_each (declaration, distinct) {
        text_lines(&text, *declaration);
        text_add(&text, "\n");
    }
    return text_string(&text);
}

static void write_target_includes(const CFile *file, bool of_intrinsics, Text *text)
{
    vec_each (include, file->options.target->includes)
        if (text_ends_with(*include, "intrin.h>") == of_intrinsics)
            text_printf(text, "#include %s\n", *include);
}

/* x86's intrinsics take longer to read than most kernels to compile, and only a first header can be precompiled.
 * Integer kernels get only the headers that a freestanding compiler has, and <string.h>. */
static void write_includes(const CFile *file, Text *text)
{
    write_target_includes(file, true, text);
    text_add(text, "#include <stdbool.h>\n#include <stdint.h>\n");
    if (file->uses_string_h)
        text_add(text, "#include <string.h>\n");
    if (file->uses_floats)
        text_add(text, "#include <math.h>\n");
    write_target_includes(file, false, text);
    text_add(text, "\n");
}

const char *cfile_text(CFile *file)
{
    Context *cx = file->cx;
    const Target *target = file->options.target;
    Text text = {.cx = cx};
    if (file->uses_threads)
        text_printf(&text, "#define TENON_THREADS %d\n%s\n", file->options.threads,
                    embedded_text("runtime/thread_pool.c"));
    vec_each (condition, target->compile_conditions)
        text_printf(&text, "#if !(%s)\n#error This C was built for another CPU. Compile it with %s\n#endif\n",
                    *condition, text_join(cx, target->compiler_flags, " "));
    if (file->uses_floats) /* before the headers' inline functions */
        text_printf(&text, "%s\n", embedded_text("runtime/float_rules.h"));
    write_includes(file, &text);
    text_add(&text, file->options.strict_fp ? "#define TENON_STRICT_FP\n" : "");
    vec_each (declaration, target->declarations)
        text_lines(&text, *declaration);
    text_printf(&text, "%s%s\n", embedded_text("runtime/prelude.h"), embedded_text("runtime/placement.h"));
    if (file->moves_words)
        text_printf(&text, "%s\n", embedded_text("runtime/words.h"));
    if (file->copies_equal_bytes)
        text_printf(&text, "%s\n", embedded_text("runtime/copy_equal.h"));
    if (file->options.strict_fp)
        text_add(&text, forbid_contraction);
    text_printf(&text, "%s%s%s", text_string(&file->helpers), instr_declarations(file), text_string(&file->functions));
    return c_wrap_lines(cx, text_string(&text));
}
