/* The harness without an operating system. It reaches the files `request` and `response` by semihosting: in the folder
 * of the image if the debugger gives its path as the command line, or else in the debugger's own. */
#include "port.h"

#include <string.h>

enum {
    SYS_OPEN = 0x01,
    SYS_CLOSE = 0x02,
    SYS_WRITE0 = 0x04,
    SYS_WRITE = 0x05,
    SYS_READ = 0x06,
    SYS_GET_CMDLINE = 0x15,
    SYS_EXIT_EXTENDED = 0x20,
    APPLICATION_EXIT = 0x20026,
    MODE_READ_BINARY = 1,
    MODE_WRITE_BINARY = 5,
    LONGEST_PATH = 1024,
    STACK_PAINT = 0x7e57ac4b,
};

/* From image.ld. */
extern uint8_t image_data[], image_data_end[], image_data_source[], image_bss[], image_bss_end[];
extern uint8_t image_arena[], image_ram_end[];
extern uint32_t image_stack[];

static uintptr_t request, response;
static uint8_t *arena_next = image_arena;

static void stop(uintptr_t status)
{
    for (;;)
        cpu_semihost(SYS_EXIT_EXTENDED, (uintptr_t[]){APPLICATION_EXIT, status});
}

static void print(const char *text)
{
    cpu_semihost(SYS_WRITE0, text);
}

void port_fail(const char *reason)
{
    print("harness: ");
    print(reason);
    print("\n");
    stop(1);
}

void bare_metal_fault(const char *kind, uintptr_t address)
{
    char digits[2 * sizeof address + 1] = "";
    for (size_t i = sizeof digits - 1; i-- > 0; address >>= 4)
        digits[i] = "0123456789abcdef"[address & 15];
    print("harness: ");
    print(kind);
    print(" in the instruction at 0x");
    print(digits);
    print("\n");
    stop(1);
}

void port_receive(void *data, size_t bytes)
{
    if (bytes && cpu_semihost(SYS_READ, (uintptr_t[]){request, (uintptr_t)data, bytes}) != 0)
        port_fail("the request is cut short");
}

void port_send(const void *data, size_t bytes)
{
    if (bytes && cpu_semihost(SYS_WRITE, (uintptr_t[]){response, (uintptr_t)data, bytes}) != 0)
        port_fail("cannot write the response");
}

void *port_allocate(size_t bytes)
{
    uint8_t *block = arena_next;
    if (bytes > (size_t)(image_ram_end - block))
        port_fail("out of memory");
    arena_next += (bytes + 63) / 64 * 64;
    return block;
}

size_t port_call_measuring_stack(void (*function)(void))
{
    volatile uint32_t *top, *word;
#ifdef __riscv
    __asm__ volatile("mv %0, sp" : "=r"(top));
#else
    __asm__ volatile("mov %0, sp" : "=r"(top));
#endif
    for (word = image_stack; word < top; word++)
        *word = STACK_PAINT;
    function();
    for (word = image_stack; word < top && *word == STACK_PAINT;)
        word++;
    if (word == image_stack)
        port_fail("the model overran its stack");
    return (size_t)(top - word) * sizeof *word;
}

static uintptr_t open_file(const char *name, uintptr_t mode)
{
    char path[LONGEST_PATH];
    uintptr_t line[] = {(uintptr_t)path, sizeof path - strlen(name)};
    char *slash = cpu_semihost(SYS_GET_CMDLINE, line) == 0 ? strrchr(path, '/') : NULL;
    memcpy(slash ? slash + 1 : path, name, strlen(name) + 1);
    intptr_t file = cpu_semihost(SYS_OPEN, (uintptr_t[]){(uintptr_t)path, mode, strlen(path)});
    if (file < 0)
        port_fail("cannot open the request and the response by semihosting");
    return (uintptr_t)file;
}

void bare_metal_start(void)
{
    memmove(image_data, image_data_source, (size_t)(image_data_end - image_data));
    memset(image_bss, 0, (size_t)(image_bss_end - image_bss));
    request = open_file("request", MODE_READ_BINARY);
    response = open_file("response", MODE_WRITE_BINARY);
    int status = harness_main();
    cpu_semihost(SYS_CLOSE, &response);
    stop((uintptr_t)status);
}
