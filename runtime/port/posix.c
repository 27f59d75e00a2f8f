/* The harness under an operating system: `program REQUEST RESPONSE`. */
#undef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include "port.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static FILE *request, *response;
static void **allocations;
static size_t allocation_count;

void port_fail(const char *reason)
{
    fprintf(stderr, "harness: %s\n", reason);
    exit(1);
}

void port_receive(void *data, size_t bytes)
{
    if (fread(data, 1, bytes, request) != bytes)
        port_fail("the request is cut short");
}

void port_send(const void *data, size_t bytes)
{
    if (fwrite(data, 1, bytes, response) != bytes)
        port_fail("cannot write the response");
}

void *port_allocate(size_t bytes)
{
    allocations = realloc(allocations, (allocation_count + 1) * sizeof *allocations);
    if (!allocations || posix_memalign(&allocations[allocation_count], 64, bytes ? bytes : 1))
        port_fail("out of memory");
    return allocations[allocation_count++];
}

Clock port_start_clock(void)
{
    return (Clock){UNIT_PICOSECONDS, .ticks = 1, .units = 1000};
}

uint64_t port_ticks(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

size_t port_call_measuring_stack(void (*function)(void))
{
    function();
    return 0;
}

int main(int count, char **arguments)
{
    if (count != 3 || !(request = fopen(arguments[1], "rb")) || !(response = fopen(arguments[2], "wb")))
        port_fail("expected the paths of a request and a response");
    int status = harness_main();
    while (allocation_count)
        free(allocations[--allocation_count]);
    free(allocations);
    fclose(request);
    if (fclose(response))
        port_fail("cannot write the response");
    return status;
}
