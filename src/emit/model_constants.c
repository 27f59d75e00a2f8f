/* Constants as C. Most are lists of numbers. A C compiler needs minutes and gigabytes for tens of millions of those,
 * so a large constant is a string of its bytes; so is one with an infinity or a NaN, for which C has no literal.
 * Even strings are slow at tens of megabytes, so on a hosted target such a model's go in a binary file. */
#include "emit/model_parts.h"
#include "emit/wrap.h"

#include "base/digest.h"
#include "ir/linear.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_LIST = 1 << 18, LINE_COLUMNS = 116, NUMBER_CHARS = 40, CACHE_LINE_BYTES = 64, DATA_DIGEST_BYTES = 16 };

static bool fits_a_list(const Tensor *tensor)
{
    int64_t count = tensor_elements(tensor);
    if (count > LONGEST_LIST)
        return false;
    for (int64_t i = 0; type_is_float(tensor->type) && i < count; i++)
        if (!isfinite(scalar_load(tensor->type, tensor->data, i).real))
            return false;
    return true;
}

/* By hand, as printf would take most of a build's time. The result ends at `end`. */
static const char *integer_literal(Type type, int64_t value, char *end)
{
    if (type != TYPE_U64 && value == INT64_MIN)
        return "INT64_MIN";
    bool negative = type != TYPE_U64 && value < 0;
    uint64_t rest = negative ? (uint64_t)-value : (uint64_t)value;
    *--end = '\0';
    if (type == TYPE_U64)
        *--end = 'u';
    do {
        *--end = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest);
    if (negative)
        *--end = '-';
    return end;
}

static void write_list(Text *text, const Tensor *tensor, const char *line_break)
{
    size_t column = LINE_COLUMNS;
    for (int64_t i = 0, count = tensor_elements(tensor); i < count && !cx_should_stop(text->cx); i++) {
        char digits[NUMBER_CHARS];
        Scalar value = scalar_load(tensor->type, tensor->data, i);
        const char *number = type_is_float(tensor->type)
                                 ? text_of_real(text->cx, value.real, tensor->type == TYPE_F32)
                                 : integer_literal(tensor->type, value.integer, digits + sizeof digits);
        const char *ending = tensor->type == TYPE_F32 ? "f," : ",";
        size_t width = 1 + strlen(number) + strlen(ending);
        if (column + width > LINE_COLUMNS) {
            text_add(text, line_break);
            column = 0;
        }
        text_add(text, " ");
        text_add(text, number);
        text_add(text, ending);
        column += width;
    }
}

static void write_string(Text *text, const uint8_t *bytes, int64_t count)
{
    for (int64_t next = 0; next < count && !cx_should_stop(text->cx);) {
        char line[LINE_COLUMNS];
        size_t length = 0;
        for (; next < count && length + 4 <= sizeof line - 4; next++) {
            line[length++] = '\\';
            line[length++] = 'x';
            line[length++] = "0123456789abcdef"[bytes[next] >> 4];
            line[length++] = "0123456789abcdef"[bytes[next] & 15];
        }
        text_add(text, "\n    \"");
        text_append(text, line, length);
        text_add(text, "\"");
    }
}

const char *model_define_constant(Text *text, const char *name, const Constant *constant, const ModelOptions *options)
{
    const Tensor *tensor = constant->stored;
    bool has_cache_lines = options->lower.target->platform == PLATFORM_POSIX;
    const char *placement = model_placement_text(
        text->cx, has_cache_lines ? CACHE_LINE_BYTES : constant->alignment_bytes, options->firmware.constant_section);
    const char *type = type_c_name(tensor->type);
    long long count = tensor_elements(tensor);
    text_add(text, c_wrap_lines(text->cx,
                                cx_format(text->cx, "/* %s */\n", model_describe_tensor(text->cx, constant->tensor))));
    if (count == 0) {
        text_printf(text, "%s static const %s %s[1] = {0};\n\n", placement, type, name);
        return name;
    }
    if (fits_a_list(tensor)) {
        text_printf(text, "%s static const %s %s[%lld] = {", placement, type, name, count);
        write_list(text, tensor, "\n   ");
        text_add(text, "\n};\n\n");
        return name;
    }
    if (type_bytes(tensor->type) > 1)
        text_add(text, "#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__\n"
                       "#error \"this constant is written for a little-endian machine\"\n"
                       "#endif\n");
    text_printf(text, "%s static const union { char bytes[%lld]; %s elements[%lld]; } %s = {", placement,
                (long long)tensor_bytes(tensor) + 1, type, count, name);
    write_string(text, tensor->data, tensor_bytes(tensor));
    text_add(text, "\n};\n\n");
    return cx_format(text->cx, "%s.elements", name);
}

/* Firmware, portable C and a section of the user's choosing need constants that any C compiler places. */
bool model_wants_data_file(ConstantList constants, const ModelOptions *options)
{
    enum { LARGE_MODEL_BYTES = 1 << 20 };
    const Target *target = options->lower.target;
    int64_t total_bytes = 0;
    vec_each (constant, constants)
        total_bytes += constant->pool ? 0 : tensor_bytes(constant->stored);
    return total_bytes > LARGE_MODEL_BYTES && target->platform == PLATFORM_POSIX && target->architecture &&
           !options->firmware.tvm.wanted && !options->firmware.constant_section;
}

static void add_piece(Context *cx, DataFile *file, const void *bytes, int64_t size_bytes)
{
    static const uint8_t zeros[CACHE_LINE_BYTES] = {0};
    int64_t padding_bytes = round_up(size_bytes, CACHE_LINE_BYTES) - size_bytes;
    vec_push(cx, &file->pieces, (Bytes){bytes, (size_t)size_bytes});
    vec_push(cx, &file->pieces, (Bytes){zeros, (size_t)padding_bytes});
    file->size_bytes += size_bytes + padding_bytes;
}

/* `__FILE__` is the path that the compiler was given, so the assembler finds the file from any working directory.
 *
 * Code reaches only 2 GB from itself. So a file that might take it past that goes behind all other data, in the section
 * that linkers keep for large constants, and is reached through a pointer. */
void model_include_data_file(Text *text, const DataFile *file, const ModelOptions *options)
{
    enum { MOST_NEAR_BYTES = 1 << 28 };
    Context *cx = text->cx;
    bool is_far = file->size_bytes > MOST_NEAR_BYTES;
    const char *symbol = is_far ? cx_format(cx, "%s.far", file->symbol) : file->symbol;
    const char *array = is_far ? cx_format(cx, "tenon_far_%s", file->symbol) : file->symbol;
    text_printf(text, "#ifdef %s_MAP_CONSTANTS\nconst uint8_t *%s;\n#else\n",
                model_name_in_case(cx, options->name, true), file->symbol);
    text_printf(text,
                "/* The large constants. Keep %s.c.bin beside this file. */\n"
                "#ifndef " DATA_PATH_MACRO "\n#define " DATA_PATH_MACRO " __FILE__ \".bin\"\n#endif\n"
                "__asm__(\".pushsection %s\\n.balign %d\\n\"\n"
                "        \".globl %s\\n.hidden %s\\n%s:\\n\"\n"
                "        \".incbin \\\"\" " DATA_PATH_MACRO " \"\\\"\\n.popsection\");\n"
                "extern const uint8_t %s[] __asm__(\"%s\") __attribute__((visibility(\"hidden\")));\n",
                options->name, is_far ? ".lrodata, \\\"a\\\"" : ".rodata", CACHE_LINE_BYTES, symbol, symbol, symbol,
                array, symbol);
    if (is_far)
        text_printf(text, "static const uint8_t *const volatile %s = %s;\n", file->symbol, array);
    text_add(text, "#endif\n\n");
}

void model_declare_data_file(Text *header, const DataFile *file, const ModelOptions *options)
{
    const char *prefix = model_name_in_case(header->cx, options->name, true);
    text_printf(header,
                "#ifdef %s_MAP_CONSTANTS\n"
                "/* Before the first run, point this at the bytes of %s.c.bin, at a multiple of %d. */\n"
                "extern const uint8_t *%s;\n#define %s_CONSTANTS_SIZE %lld\n#endif\n\n",
                prefix, options->name, CACHE_LINE_BYTES, file->symbol, prefix, (long long)file->size_bytes);
}

const char *model_add_to_data_file(Context *cx, DataFile *file, const Tensor *tensor, const ModelOptions *options)
{
    enum { SMALL_BYTES = 256 };
    if (!file->symbol || tensor_bytes(tensor) < SMALL_BYTES)
        return NULL;
    if (!file->size_bytes) {
        const char *banner = model_banner(cx, options);
        add_piece(cx, file, banner, (int64_t)strlen(banner));
        file->digest = cx_alloc(cx, DATA_DIGEST_BYTES);
        file->digest_offset = file->size_bytes;
        add_piece(cx, file, file->digest, DATA_DIGEST_BYTES);
    }
    const char *address = cx_format(cx, "&%s[%lld]", file->symbol, (long long)file->size_bytes);
    add_piece(cx, file, tensor->data, tensor_bytes(tensor));
    return address;
}

/* With the digest in it, the C changes whenever the file does, so build systems compile it again. */
void model_check_data_file(Text *calls, DataFile *file)
{
    Digest digest = digest_start();
    vec_each (piece, file->pieces)
        digest_add_bytes(&digest, piece->start, piece->count);
    snprintf(file->digest, DATA_DIGEST_BYTES, "%s", digest_text(calls->cx, digest));
    text_line(calls, "if ((uintptr_t)%s %% %d != 0 || (uintptr_t)%s < %d)", file->symbol, CACHE_LINE_BYTES,
              file->symbol, CACHE_LINE_BYTES);
    text_line(calls, "    return -1; /* the constants are missing or misaligned */");
    text_line(calls, "if (memcmp(&%s[%lld], \"%s\", %d) != 0)", file->symbol, (long long)file->digest_offset,
              file->digest, DATA_DIGEST_BYTES);
    text_line(calls, "    return -3; /* the file of constants is from another build */");
}

void model_define_pool_data(Text *text, const char *macro, const Area *pool)
{
    Tensor bytes = {
        .type = TYPE_U8, .rank = 1, .shape = {pool->size_bytes ? pool->size_bytes : 1}, .data = pool->constants};
    text_printf(text, "#define %s", macro);
    write_list(text, &bytes, " \\\n   ");
    text_add(text, "\n");
}
