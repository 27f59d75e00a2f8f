/* A model's streams, kept where the device reads them, so that its later runs need not encode them again. */
#include "internal.h"

#include <stdlib.h>

/* Drivers have few buffers to give, so programs share them. */
enum { CHUNK_BYTES = 256 << 10, ALIGNMENT_BYTES = 256 };

typedef struct Recording {
    VtaProgram *programs; /* one with no instructions was not kept */
    char **chunks;
    size_t count, capacity, next, chunk_count, chunk_capacity;
    size_t used_bytes, chunk_bytes; /* of the last chunk */
    uint64_t run_number;            /* once the last program had run */
    int is_replaying;               /* as the model was last told */
} Recording;

static void *find_room(void *state, size_t bytes)
{
    Recording *recording = state;
    bytes = (bytes + ALIGNMENT_BYTES - 1) / ALIGNMENT_BYTES * ALIGNMENT_BYTES;
    if (bytes > recording->chunk_bytes - recording->used_bytes) {
        size_t chunk_bytes = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        char *chunk = VTAMemAlloc(chunk_bytes, 1);
        if (!chunk)
            return NULL;
        recording->chunks =
            vta_grow(recording->chunks, &recording->chunk_capacity, recording->chunk_count + 1, sizeof chunk);
        recording->chunks[recording->chunk_count++] = chunk;
        recording->chunk_bytes = chunk_bytes;
        recording->used_bytes = 0;
    }
    recording->used_bytes += bytes;
    return recording->chunks[recording->chunk_count - 1] + recording->used_bytes - bytes;
}

static int has_next(const Recording *recording)
{
    return recording->next < recording->count && recording->programs[recording->next].count && !vta_debugging(~0);
}

int vta_runtime_rewind(void **state)
{
    if (!*state && !(*state = calloc(1, sizeof(Recording))))
        vta_fail("out of memory");
    Recording *recording = *state;
    recording->next = 0;
    recording->run_number = 0;
    vta_stream_join_uop_loads();
    if (!vta_stream_is_empty()) /* what the program has left in it is not the model's to keep */
        VTASynchronize(VTATLSCommandHandle(), VTA_LONGEST_WAIT);
    return recording->is_replaying = has_next(recording);
}

static void record(Recording *recording)
{
    bool follows = recording->run_number == vta_stream_run_number(); /* nothing else has used the device */
    VtaSpan written = vta_take_written();
    recording->programs = vta_grow(recording->programs, &recording->capacity, recording->count + 1, sizeof(VtaProgram));
    VtaProgram *program = &recording->programs[recording->count++];
    *program = vta_stream_run(vta_debugging(~0) ? NULL : find_room, recording, VTA_LONGEST_WAIT);
    recording->run_number = vta_stream_run_number();
    if (follows && program[-1].count && program->count)
        vta_overlap(program - 1, program, written);
}

int vta_runtime_run_next(void *state)
{
    Recording *recording = state;
    if (recording->is_replaying)
        vta_run_program(recording->programs[recording->next], VTA_LONGEST_WAIT);
    else if (recording->next < recording->count)
        VTASynchronize(VTATLSCommandHandle(), VTA_LONGEST_WAIT);
    else
        record(recording);
    recording->next++;
    return recording->is_replaying = has_next(recording);
}

void vta_runtime_forget(void *state)
{
    Recording *recording = state;
    if (!recording)
        return;
    while (recording->chunk_count)
        VTAMemFree(recording->chunks[--recording->chunk_count]);
    free(recording->chunks);
    free(recording->programs);
    free(recording);
}
