// Runs one of Tenon's images on the RTL of system.v: vexriscv IMAGE REQUEST RESPONSE, as docs/firmware.md describes.
//
// The core has no debugger, so the image's semihosting call is redirected to a routine that asks this program instead.
#include "Vsystem.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <elf.h>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

namespace
{

// The last page holds the two routines below. The core does not cache addresses from 0x80000000.
constexpr uint32_t MEMORY = 0x10000000, MEMORY_BYTES = 32 << 20, BOOT = MEMORY + MEMORY_BYTES - 4096;
constexpr uint32_t SEMIHOST = BOOT + 64, HOST_ARGUMENT = 0x80000000, HOST_OPERATION = HOST_ARGUMENT + 4;

const uint32_t boot[] = {
    0x800002b7, // lui t0, 0x80000
    0xbc02a073, // csrs 0xbc0, t0: enables the unit
    0x100002b7, // lui t0, 0x10000
    0x00028067, // jr t0
};
const uint32_t semihost[] = {
    0x800002b7, // lui t0, 0x80000
    0x00b2a023, // sw a1, 0(t0)
    0x00a2a223, // sw a0, 4(t0)
    0x0002a503, // lw a0, 0(t0)
    0x0000500f, // drops the data cache, as the host may have written to memory
    0x00008067, // ret
};
const uint32_t semihosting_call[] = {0x01f01013, 0x00100073, 0x40705013};
const uint32_t redirection[] = {BOOT | 0x2b7, (SEMIHOST - BOOT) << 20 | 0x28067}; // lui t0, BOOT; jr 64(t0)

std::vector<uint32_t> memory(MEMORY_BYTES / 4);
std::FILE *request, *response;

[[noreturn]] void fail(const std::string &reason)
{
    std::fprintf(stderr, "vexriscv: %s\n", reason.c_str());
    std::exit(1);
}

template <typename T> T *at(uint32_t address, uint32_t bytes = sizeof(T))
{
    if (address - MEMORY > MEMORY_BYTES || bytes > MEMORY_BYTES - (address - MEMORY))
        fail(
            "the image reaches outside the memory; build it for examples/cfu/vexriscv.tn, or a target that extends it");
    return reinterpret_cast<T *>(reinterpret_cast<char *>(memory.data()) + (address - MEMORY));
}

void load(const char *path)
{
    std::ifstream file(path, std::ios::binary);
    Elf32_Ehdr header;
    if (!file.read(reinterpret_cast<char *>(&header), sizeof header) || header.e_machine != EM_RISCV ||
        header.e_ident[EI_CLASS] != ELFCLASS32)
        fail(std::string(path) + " is no image for 32-bit RISC-V");
    for (unsigned i = 0; i < header.e_phnum; i++) {
        Elf32_Phdr segment;
        file.seekg(header.e_phoff + i * header.e_phentsize).read(reinterpret_cast<char *>(&segment), sizeof segment);
        if (file && segment.p_type == PT_LOAD)
            file.seekg(segment.p_offset).read(at<char>(segment.p_paddr, segment.p_filesz), segment.p_filesz);
    }
    auto call = std::search(memory.begin(), memory.end(), std::begin(semihosting_call), std::end(semihosting_call));
    if (!file || call == memory.end())
        fail(std::string(path) + " is not one of Tenon's images");
    std::copy(std::begin(redirection), std::end(redirection), call);
    std::memcpy(at<uint32_t>(BOOT), boot, sizeof boot);
    std::memcpy(at<uint32_t>(SEMIHOST), semihost, sizeof semihost);
}

// Those of Arm's semihosting operations that the harness uses. It opens one file to read, and one to write.
uint32_t serve(uint32_t operation, uint32_t argument)
{
    enum { OPEN = 0x01, CLOSE = 0x02, PRINT = 0x04, WRITE = 0x05, READ = 0x06, EXIT = 0x20 };
    auto word = [&](uint32_t position) { return *at<uint32_t>(argument + 4 * position); };
    switch (operation) {
    case OPEN:
    case CLOSE: return 1;
    case PRINT:
        for (; *at<char>(argument); argument++)
            std::fputc(*at<char>(argument), stderr);
        return 0;
    case WRITE: return word(2) - std::fwrite(at<char>(word(1), word(2)), 1, word(2), response);
    case READ: return word(2) - std::fread(at<char>(word(1), word(2)), 1, word(2), request);
    case EXIT: std::exit(std::fclose(response) == 0 ? word(1) : 1);
    default: return -1;
    }
}

uint32_t access(const Vsystem &system)
{
    static uint32_t argument, answer;
    const uint32_t address = system.data_word << 2;
    if (address == HOST_ARGUMENT || address == HOST_OPERATION) {
        if (system.stores && address == HOST_ARGUMENT)
            argument = system.stored;
        else if (system.stores)
            answer = serve(system.stored, argument);
        return answer;
    }
    for (int i = 0; i < 4 && system.stores; i++)
        if (system.stored_bytes >> i & 1)
            *at<uint8_t>(address + i) = system.stored >> 8 * i;
    return *at<uint32_t>(address);
}

} // namespace

int main(int count, char **arguments)
{
    if (count != 4)
        fail("usage: vexriscv IMAGE REQUEST RESPONSE");
    load(arguments[1]);
    request = std::fopen(arguments[2], "rb");
    response = std::fopen(arguments[3], "wb");
    if (!request || !response)
        fail("cannot open the request and the response");

    Verilated::randReset(2); // so that nothing depends on what the unit holds at first
    Verilated::randSeed(1);
    Vsystem system;
    system.reset_address = BOOT;
    for (uint64_t cycle = 0;; cycle++) {
        system.reset = cycle < 16;
        system.clk = 0;
        system.eval();
        system.clk = 1;
        system.eval();
        system.fetched = memory[system.fetch_word % memory.size()];
        if (system.accesses && !system.reset)
            system.loaded = access(system);
    }
}
