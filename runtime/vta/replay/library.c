/* What newlib or picolibc needs for VTA's runtime to allocate, and to report an error, with no operating system. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *port_allocate(size_t bytes);
void port_fail(const char *reason);
void *_sbrk(ptrdiff_t bytes);
int _write(int file, const char *text, size_t length);
_Noreturn void _exit(int status);

static char message[256];
static size_t message_length;

/* The allocator may at once ask for a little more, which must follow on. */
void *_sbrk(ptrdiff_t bytes)
{
    enum { SPARE_BYTES = 1 << 20 };
    static uint8_t *next, *end;
    if (bytes > end - next) {
        next = port_allocate((size_t)bytes + SPARE_BYTES);
        end = next + bytes + SPARE_BYTES;
    }
    next += bytes;
    return next - bytes;
}

int _write(int file, const char *text, size_t length)
{
    (void)file;
    for (size_t i = 0; i < length && message_length < sizeof message - 1; i++)
        message[message_length++] = text[i];
    return (int)length;
}

void _exit(int status)
{
    (void)status;
    for (;;)
        port_fail(message);
}
/* NOLINTEND(bugprone-reserved-identifier) */

#ifdef __PICOLIBC__
void *sbrk(ptrdiff_t bytes)
{
    return _sbrk(bytes);
}

static int put(char c, FILE *file)
{
    (void)file;
    return _write(0, &c, 1);
}

static FILE console = FDEV_SETUP_STREAM(put, NULL, NULL, _FDEV_SETUP_WRITE);
FILE *const stdout = &console, *const stderr = &console;
#endif
