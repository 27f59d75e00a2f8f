/* The loops and branches of NAME_run.
 *
 *     memset(&memory[0], 0, 96);
 *     for (int32_t t = 0; t < 20; t++) {
 *         compute_gather(x, &t, (void *)&memory[96]);
 *         ...
 *     } */
#include "emit/model_parts.h"

#include <string.h>

bool model_fills_with(const Layer *layer, Tensor *input)
{
    const uint8_t *bytes = tensor_storage(input)->data;
    return layer->flow && layer->flow != FLOW_WHILE && layer->flow != FLOW_IF && bytes &&
           !memcmp(bytes, bytes + 1, (size_t)tensor_bytes(input) - 1);
}

static const char *address(const FlowWriter *writer, Tensor *tensor)
{
    return writer->address_of(writer->user, tensor);
}

static void write_copies(const FlowWriter *writer, const Layer *marker, FlowCopyList copies)
{
    Context *cx = writer->calls->cx;
    const char **sources = cx_array(cx, const char *, copies.count);
    Tensor *const *spare = marker->memory.locals.items;
    for (int i = 0; i < copies.count; i++)
        if (flow_copy_must_wait(copies, i))
            text_line(writer->calls, "memcpy(%s, %s, %s);", sources[i] = address(writer, *spare++),
                      address(writer, copies.items[i].from), writer->bytes_of(writer->user, copies.items[i].to));
    for (int i = 0; i < copies.count; i++) {
        FlowCopy copy = copies.items[i];
        const char *bytes = writer->bytes_of(writer->user, copy.to);
        if (model_fills_with(marker, copy.from))
            text_line(writer->calls, "memset(%s, %d, %s);", address(writer, copy.to),
                      *(const uint8_t *)tensor_storage(copy.from)->data, bytes);
        else if (!flow_copy_is_needless(copy))
            text_line(writer->calls, "memcpy(%s, %s, %s);", address(writer, copy.to),
                      sources[i] ? sources[i] : address(writer, copy.from), bytes);
    }
}

static const char *condition_of(const FlowWriter *writer, const Layer *marker)
{
    const char *at = address(writer, marker->inputs.items[0]);
    return *at == '&' ? at + 1 : cx_format(writer->calls->cx, "*%s", at);
}

static void open_loop(const FlowWriter *writer, const Layer *marker)
{
    Tensor *counter = flow_counter(marker);
    const char *name = counter ? address(writer, counter) + 1 : NULL;
    if (counter)
        text_open(writer->calls, "for (int32_t %s = 0; %s < %lld; %s++)", name, name, (long long)counter->steps, name);
    else
        text_open(writer->calls, "for (;;)");
}

void model_write_marker(const FlowWriter *writer, const Region *region, int position)
{
    Text *calls = writer->calls;
    const Layer *marker = writer->graph->layers.items[position];
    write_copies(writer, marker, flow_copies(calls->cx, writer->graph, region, position));
    if (writer->for_harness)
        text_line(calls, "if (tenon_harness_layer) tenon_harness_layer(%d);", position);
    switch (marker->flow) {
    case FLOW_NONE: break;
    case FLOW_LOOP: open_loop(writer, marker); break;
    case FLOW_WHILE:
        text_line(calls, "if (!%s)", condition_of(writer, marker));
        text_line(calls, "    break;");
        break;
    case FLOW_REPEAT:
        text_close(calls);
        write_copies(writer, marker, flow_results(calls->cx, writer->graph, region));
        break;
    case FLOW_IF: text_open(calls, "if (%s)", condition_of(writer, marker)); break;
    case FLOW_ELSE:
        calls->depth--;
        text_open(calls, "} else");
        break;
    case FLOW_END_IF: text_close(calls); break;
    }
}
