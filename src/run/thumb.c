#include "run/thumb.h"

#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_OPERANDS = 6, FIRST_FLOAT = 16, CORE_REGISTERS = 0xffff };

static bool starts_with_any(const char *name, const char *starts)
{
    for (size_t length; *starts; starts += length + (starts[length] == ' ')) {
        length = strcspn(starts, " ");
        if (strncmp(name, starts, length) == 0)
            return true;
    }
    return false;
}

static Registers register_named(const char *word, size_t length)
{
    static const char *const from_r9[] = {"sb", "sl", "fp", "ip", "sp", "lr", "pc"};
    for (int i = 0; i < COUNT_OF(from_r9) && length == 2; i++)
        if (strncmp(word, from_r9[i], length) == 0)
            return UINT64_C(1) << (9 + i);
    long number = length > 1 && isdigit((unsigned char)word[1]) ? strtol(word + 1, NULL, 10) : THUMB_REGISTERS;
    return *word == 'r' && number < 16   ? UINT64_C(1) << number
           : *word == 's' && number < 32 ? UINT64_C(1) << (FIRST_FLOAT + number)
           : *word == 'd' && number < 16 ? UINT64_C(3) << (FIRST_FLOAT + 2 * number)
                                         : 0;
}

typedef struct Operands {
    Registers plain[MOST_OPERANDS], listed, bracketed, base;
    int count;
    bool is_shifted;
} Operands;

static Operands read_operands(const char *text)
{
    Operands operands = {0};
    char inside = 0;
    for (size_t length; *text; text += length ? length : 1) {
        for (length = 0; isalnum((unsigned char)text[length]);)
            length++;
        Registers named = register_named(text, length);
        if (strchr("[{", *text))
            inside = *text;
        if (inside == '[') {
            operands.base = operands.base ? operands.base : named;
            operands.bracketed |= named;
        } else if (inside == '{') {
            operands.listed |= named;
        } else if (named && operands.count < MOST_OPERANDS) {
            operands.plain[operands.count++] = named;
        } else {
            operands.is_shifted |= length == 3 && starts_with_any(text, "lsl lsr asr ror");
        }
    }
    return operands;
}

static int count_results(const char *name, const Operands *operands)
{
    if (starts_with_any(name, "str vstr cmp cmn tst teq vcmp cb bx blx"))
        return 0;
    bool moves_two = text_starts_with(name, "vmov") && operands->count > 2 &&
                     !(operands->plain[0] & CORE_REGISTERS) == !(operands->plain[1] & CORE_REGISTERS);
    return moves_two || starts_with_any(name, "ldrd smull umull smlal umlal umaal smlsld") ? 2 : 1;
}

static void read_list(Thumb *thumb, const Operands *operands, const char *text)
{
    thumb->address = operands->count ? operands->plain[0] : register_named("sp", 2);
    thumb->written_back = !operands->count || strchr(text, '!') ? thumb->address : 0;
    *(starts_with_any(thumb->name, "ldm vldm pop vpop") ? &thumb->results : &thumb->operands) = operands->listed;
    thumb->listed_words = __builtin_popcountll(operands->listed);
}

static void read_plain(Thumb *thumb, const Operands *operands, const char *text)
{
    const char *name = thumb->name, *comma = strchr(text, ',');
    int results = count_results(name, operands);
    int addend = starts_with_any(name, "sxta uxta") ? 1 : 3;
    for (int i = 0; i < operands->count; i++)
        *(i < results ? &thumb->results : i == addend ? &thumb->addend : &thumb->operands) |= operands->plain[i];
    if (starts_with_any(name, "smlal umlal umaal smlsld vml vnml vfm vfnm bfi bfc movt")) {
        thumb->operands |= thumb->addend;
        thumb->addend = thumb->results;
    } else if (comma && !strchr(comma + 1, ',') && !starts_with_any(name, "mov mvn sxt uxt clz rev rbit adr ld v")) {
        thumb->operands |= thumb->results; /* as in `adds r2, #1` */
    }
    if (starts_with_any(name, "str vstr")) {
        thumb->addend = thumb->operands;
        thumb->operands = 0;
    }
    thumb->last_operand = operands->count ? operands->plain[operands->count - 1] & thumb->operands : 0;
    thumb->address = operands->bracketed;
    thumb->written_back = strstr(text, "]!") || strstr(text, "],") ? operands->base : 0;
}

Thumb thumb_read(const char *text)
{
    enum { LONGEST_MNEMONIC = 16 };
    Thumb thumb = {0};
    const char *rest = text + strcspn(text, " \t");
    Operands operands = read_operands(rest);
    const char *form = operands.bracketed != operands.base            ? ":indexed"
                       : operands.is_shifted                          ? ":shifted"
                       : __builtin_popcountll(operands.plain[0]) == 2 ? ":double"
                                                                      : "";
    size_t length = strcspn(text, ". \t");
    snprintf(thumb.name, sizeof thumb.name, "%.*s%s", length < LONGEST_MNEMONIC ? (int)length : LONGEST_MNEMONIC, text,
             form);
    if (operands.listed)
        read_list(&thumb, &operands, rest);
    else
        read_plain(&thumb, &operands, rest);
    return thumb;
}
