#include "run/core_model.h"

#include "base/arena.h"
#include "base/file.h"
#include "ir/linear.h"

#include <elf.h>
#include <string.h>

enum { PAGE_BITS = 16, PAGE_BYTES = 1 << PAGE_BITS, STEPS_BETWEEN_CHECKS = 1 << 20, A0 = 10, A1 = 11 };
enum { LOAD = 0x03, FENCE = 0x0f, IMMEDIATE = 0x13, AUIPC = 0x17, STORE = 0x23, REGISTERS = 0x33, LUI = 0x37 };
enum { BRANCH = 0x63, JALR = 0x67, JAL = 0x6f, SYSTEM = 0x73 };
enum { CUSTOM_0 = 0x0b, CUSTOM_1 = 0x2b, CUSTOM_2 = 0x5b, CUSTOM_3 = 0x7b };

typedef struct Cache {
    uint32_t *tags; /* the number of the line, plus 1 */
    uint32_t lines;
} Cache;

typedef struct Machine {
    Context *cx;
    const Core *core;
    uint8_t **pages;
    uint32_t pc, registers[32];
    bool has_ended;
    Text request, response, messages;
    size_t request_position;

    int64_t cycle, retired, opcodes;
    int64_t ready[32], opcode_ready; /* the first cycles in which these can be used, or start */
    int64_t stored_cycle;
    uint32_t stored_word;
    Cache code, data;
} Machine;

/* Memory */

static uint8_t *byte_at(Machine *machine, uint32_t address)
{
    uint8_t **page = &machine->pages[address >> PAGE_BITS];
    if (!*page)
        *page = cx_try_alloc(machine->cx, PAGE_BYTES);
    machine->has_ended |= !*page;
    return *page ? *page + address % PAGE_BYTES : (uint8_t *)machine->ready;
}

static uint32_t load(Machine *machine, uint32_t address, int bytes)
{
    uint32_t value = 0;
    if (address % (uint32_t)bytes)
        machine->has_ended = !cx_fail(machine->cx, "the model made an unaligned access, at 0x%08x", machine->pc);
    else
        memcpy(&value, byte_at(machine, address), (size_t)bytes);
    return value;
}

static void store(Machine *machine, uint32_t address, int bytes, uint32_t value)
{
    load(machine, address, bytes);
    if (!machine->has_ended)
        memcpy(byte_at(machine, address), &value, (size_t)bytes);
}

static void load_image(Machine *machine, const char *path)
{
    size_t size_bytes;
    const uint8_t *file = file_read(machine->cx, path, &size_bytes);
    Elf32_Ehdr header = {0};
    if (file && size_bytes >= sizeof header)
        memcpy(&header, file, sizeof header);
    if (header.e_ident[EI_CLASS] != ELFCLASS32 || header.e_machine != EM_RISCV || header.e_flags ||
        header.e_phoff + header.e_phnum * sizeof(Elf32_Phdr) > size_bytes)
        cx_fail(machine->cx, "the model of the core runs only RV32IM; give the target `flags \"-march=rv32im\"`");
    for (size_t i = 0; i < header.e_phnum && !machine->cx->failed; i++) {
        Elf32_Phdr segment;
        memcpy(&segment, file + header.e_phoff + i * sizeof segment, sizeof segment);
        for (size_t at = 0; segment.p_type == PT_LOAD && at < segment.p_filesz && segment.p_offset + at < size_bytes;
             at++)
            *byte_at(machine, segment.p_paddr + (uint32_t)at) = file[segment.p_offset + at];
    }
    machine->pc = header.e_entry;
}

/* The operations of runtime/port/bare_metal.c. */
static uint32_t semihost(Machine *machine, uint32_t operation, uint32_t argument)
{
    enum { OPEN = 0x01, PRINT = 0x04, WRITE = 0x05, READ = 0x06, EXIT = 0x20 };
    for (; operation == PRINT && *byte_at(machine, argument) && !machine->has_ended; argument++)
        text_append(&machine->messages, (const char *)byte_at(machine, argument), 1);
    if (operation != WRITE && operation != READ && operation != EXIT)
        return operation == OPEN ? 1 : UINT32_MAX;
    uint32_t address = load(machine, argument + 4, 4), left = load(machine, argument + 8, 4);
    if (operation == EXIT && address)
        cx_fail(machine->cx, "the compiled model failed on the model of the core: %s", text_string(&machine->messages));
    machine->has_ended |= operation == EXIT;
    for (; operation == WRITE && left && !machine->has_ended; left--)
        text_append(&machine->response, (const char *)byte_at(machine, address++), 1);
    for (; operation == READ && left && machine->request_position < machine->request.length; left--)
        *byte_at(machine, address++) = (uint8_t)machine->request.chars[machine->request_position++];
    return left;
}

/* Time */

static void wait_until(Machine *machine, int64_t cycle)
{
    machine->cycle = int64_max(machine->cycle, cycle);
}

static Cache cache_of(const Machine *machine, int64_t bytes)
{
    uint32_t lines = (uint32_t)(bytes / machine->core->cache_line_bytes);
    return (Cache){cx_try_alloc(machine->cx, (lines + 1) * sizeof(uint32_t)), lines};
}

static void read_through(Machine *machine, const Cache *cache, uint32_t address)
{
    uint32_t line = address / (uint32_t)machine->core->cache_line_bytes;
    if (cache->lines && cache->tags[line % cache->lines] == line + 1)
        return;
    if (cache->lines)
        cache->tags[line % cache->lines] = line + 1;
    machine->cycle += machine->core->miss_cycles;
}

static uint32_t operand(Machine *machine, uint32_t number)
{
    wait_until(machine, machine->ready[number % 32]);
    return machine->registers[number % 32];
}

/* Instructions */

static uint32_t sign_extend(uint32_t value, int bits)
{
    uint32_t sign = UINT32_C(1) << (bits - 1);
    return ((value & (2 * sign - 1)) ^ sign) - sign;
}

static uint32_t arithmetic(uint32_t function, bool is_alternative, uint32_t a, uint32_t b)
{
    switch (function) {
    case 0: return is_alternative ? a - b : a + b;
    case 1: return a << b % 32;
    case 2: return (int32_t)a < (int32_t)b;
    case 3: return a < b;
    case 4: return a ^ b;
    case 5: return is_alternative ? sign_extend(a >> b % 32, 32 - (int)(b % 32)) : a >> b % 32;
    case 6: return a | b;
    default: return a & b;
    }
}

static uint32_t multiply_or_divide(uint32_t function, uint32_t a, uint32_t b)
{
    int64_t signed_a = (int32_t)a, signed_b = (int32_t)b;
    switch (function) {
    case 0: return a * b;
    case 1: return (uint32_t)((uint64_t)(signed_a * signed_b) >> 32);
    case 2: return (uint32_t)((uint64_t)(signed_a * b) >> 32);
    case 3: return (uint32_t)((uint64_t)a * b >> 32);
    case 4: return b ? (uint32_t)(signed_a / signed_b) : UINT32_MAX;
    case 5: return b ? a / b : UINT32_MAX;
    case 6: return b ? (uint32_t)(signed_a % signed_b) : a;
    default: return b ? a % b : a;
    }
}

static uint32_t branch(Machine *machine, uint32_t word, uint32_t function)
{
    uint32_t a = operand(machine, word >> 15), b = operand(machine, word >> 20);
    bool is_taken = (function < 2 ? a == b : arithmetic(function / 2, false, a, b)) != function % 2;
    bool is_expected = word >> 31;
    machine->opcode_ready = machine->cycle + machine->core->opcode_wait_cycles;
    machine->cycle += is_taken != is_expected ? machine->core->mispredicted_cycles - 1
                      : is_taken              ? machine->core->jump_cycles - 1
                                              : 0;
    uint32_t offset = (word >> 19 & 0x1000) | (word << 4 & 0x800) | (word >> 20 & 0x7e0) | (word >> 7 & 0x1e);
    return machine->pc + (is_taken ? sign_extend(offset, 13) : 4);
}

static uint32_t read_counter(const Machine *machine, uint32_t number)
{
    enum { RETIRED = 2, HIGH_WORD = 0x80 };
    uint64_t count = (uint64_t)(number & RETIRED ? machine->retired : machine->cycle - machine->opcodes);
    return (uint32_t)(number & HIGH_WORD ? count >> 32 : count);
}

static void step(Machine *machine)
{
    const Core *core = machine->core;
    read_through(machine, &machine->code, machine->pc);
    uint32_t word = load(machine, machine->pc, 4), next = machine->pc + 4, result = 0;
    uint32_t kind = word & 0x7f, target = word >> 7 & 31, function = word >> 12 & 7,
             offset = sign_extend(word >> 20, 12);
    int64_t latency = 1;
    switch (kind) {
    case LUI:
    case AUIPC: result = (word & 0xfffff000) + (kind == AUIPC ? machine->pc : 0); break;
    case IMMEDIATE:
    case REGISTERS: {
        uint32_t a = operand(machine, word >> 15), b = kind == REGISTERS ? operand(machine, word >> 20) : offset;
        if (kind == REGISTERS && word >> 25 == 1) {
            result = multiply_or_divide(function, a, b);
            latency = function < 4 ? core->multiply_latency : 1;
            machine->cycle += function < 4 ? 0 : core->divide_cycles - 1;
        } else {
            result = arithmetic(function, word >> 30 & 1 && (kind == REGISTERS || function), a, b);
            latency = function % 4 == 1 ? core->shift_latency : 1;
        }
        break;
    }
    case LOAD: {
        uint32_t address = operand(machine, word >> 15) + offset;
        if (address / 4 == machine->stored_word && machine->cycle <= machine->stored_cycle + 2)
            machine->cycle += core->reload_cycles;
        read_through(machine, &machine->data, address);
        result = load(machine, address, 1 << function % 4 % 3);
        result = function < 2 ? sign_extend(result, 8 << function) : result;
        latency = core->load_latency;
        machine->opcode_ready = machine->cycle + core->opcode_wait_cycles;
        break;
    }
    case STORE: {
        uint32_t address = operand(machine, word >> 15) + (offset & ~UINT32_C(31)) + target;
        store(machine, address, 1 << function % 3, operand(machine, word >> 20));
        machine->stored_cycle = machine->cycle;
        machine->stored_word = address / 4;
        machine->opcode_ready = machine->cycle + core->opcode_wait_cycles;
        target = 0;
        break;
    }
    case BRANCH:
        next = branch(machine, word, function);
        target = 0;
        break;
    case JAL:
        result = next;
        offset = (word >> 11 & 0x100000) | (word & 0xff000) | (word >> 9 & 0x800) | (word >> 20 & 0x7fe);
        next = machine->pc + sign_extend(offset, 21);
        machine->cycle += core->jump_cycles - 1;
        break;
    case JALR:
        result = next;
        next = (operand(machine, word >> 15) + offset) & ~UINT32_C(1);
        machine->cycle += core->mispredicted_cycles - 1;
        break;
    case SYSTEM: /* the start-up code writes other registers, which change nothing here */
        target = function ? target : A0;
        result = function ? read_counter(machine, word >> 20)
                          : semihost(machine, machine->registers[A0], machine->registers[A1]);
        break;
    case FENCE: break;
    case CUSTOM_0:
    case CUSTOM_1:
    case CUSTOM_2:
    case CUSTOM_3:
        operand(machine, word >> 15);
        operand(machine, word >> 20);
        wait_until(machine, machine->opcode_ready);
        latency = core->opcode_latency;
        machine->opcodes++;
        break;
    default:
        machine->has_ended = !cx_fail(
            machine->cx, "the model of the core runs RV32IM and the four custom opcodes, and 0x%08x is none of those",
            word);
    }
    if (target) {
        machine->registers[target] = result;
        machine->ready[target] = machine->cycle + latency;
    }
    machine->pc = next;
    machine->cycle++;
    machine->retired++;
}

const uint8_t *core_model_exchange(Context *cx, const Core *core, const char *image, Text request,
                                   size_t *response_bytes)
{
    Machine machine = {cx, core, .request = request, .response = {.cx = cx}, .messages = {.cx = cx}};
    machine.pages = cx_try_alloc(cx, sizeof *machine.pages << (32 - PAGE_BITS));
    machine.code = cache_of(&machine, core->code_cache_bytes);
    machine.data = cache_of(&machine, core->data_cache_bytes);
    if (!cx->failed)
        load_image(&machine, image);
    while (!machine.has_ended && (machine.retired % STEPS_BETWEEN_CHECKS || !cx_should_stop(cx)))
        step(&machine);
    *response_bytes = machine.response.length;
    return cx->failed ? NULL : (const uint8_t *)text_string(&machine.response);
}
