/* What NAME_run does for an accelerator whose part of main memory the model keeps: it takes that memory and fills it in
 * the first run, copies staged tensors, and keeps the CPU's cache in step wherever the CPU uses a tensor there. */
#include "emit/kernel.h"
#include "emit/model_parts.h"
#include "graph/part.h"
#include "ir/walk.h"

static void control(const DeviceWriter *writer, const char *name, int64_t first, int64_t second)
{
    cfile_write_control(writer->file, writer->calls, name, first, second);
}

const char *model_device_address(const DeviceWriter *writer, int64_t offset_bytes)
{
    return cx_format(writer->calls->cx, "&%s[%lld]", cfile_device_pointer(writer->file), (long long)offset_bytes);
}

static void copy(const DeviceWriter *writer, const char *to, const char *from, const Tensor *tensor)
{
    text_line(writer->calls, "memcpy(%s, %s, %lld);", to, from, (long long)tensor_bytes(tensor));
}

bool model_device_can_replay(Context *cx, const Graph *graph)
{
    vec_each (layer, graph->layers) {
        if ((*layer)->flow)
            return false; /* another run may go another way */
        if (!stmt_calls_device((*layer)->lowered.proc->body))
            continue;
        vec_each (call, stmt_find_all(cx, (*layer)->lowered.proc->body, STMT_CALL)) {
            const Instr *instr = (*call)->call.instr;
            if (instr->is_opaque || (instr->queue && (!instr->device || call_reads_value(*call))))
                return false; /* the user's C may do more than it says, and data may differ */
        }
    }
    return true;
}

void model_device_open(DeviceWriter *writer, NameList constant_addresses)
{
    const DevicePlan *plan = writer->plan;
    writer->is_open = cfile_claim_name(writer->file, "device_is_open");
    text_open(writer->calls, "if (!%s)", writer->is_open);
    control(writer, CONTROL_OPEN, plan->bytes, 0);
    for (int i = 0; i < constant_addresses.count; i++) {
        Tensor *constant = plan->constants.items[i];
        copy(writer, model_device_address(writer, device_plan_offset(plan, constant)), constant_addresses.items[i],
             constant);
    }
    control(writer, CONTROL_FLUSH, 0, plan->bytes);
    text_line(writer->calls, "%s = true;", writer->is_open);
    text_close(writer->calls);
    if (writer->replays)
        control(writer, CONTROL_REWIND, 0, 0);
}

/* Before the CPU uses a tensor. The device may have written a neighbour in the same line of the cache. */
void model_device_show_to_cpu(const DeviceWriter *writer, Tensor *tensor)
{
    Tensor *home = tensor_home(tensor);
    if (!home->data && device_plan_offset(writer->plan, home) >= 0)
        control(writer, CONTROL_INVALIDATE, device_plan_offset(writer->plan, home), tensor_bytes(home));
}

/* True if some of the output is there before the layer runs, as the parts of a concatenation may be. */
static bool holds_an_input(const Layer *layer, Tensor *output)
{
    vec_each (input, layer->inputs)
        if ((tensor_part(*input) || tensor_part(output)) && tensor_home(*input) == tensor_home(output))
            return true;
    return false;
}

void model_device_around_layer(const DeviceWriter *writer, const Layer *layer, NameList addresses, bool is_before)
{
    const Proc *kernel = layer->lowered.proc;
    const DeviceOperand *operands = map_get(&writer->plan->operands, layer);
    for (int i = 0; i < addresses.count; i++) {
        const DeviceOperand *operand = &operands[i];
        bool is_input = i < kernel->input_count, comes_in = is_input || holds_an_input(layer, operand->tensor);
        bool cpu_uses = operand->is_staged || stmt_uses_on_cpu(kernel->body, kernel->params.items[i]);
        const char *staged = operand->is_staged ? model_device_address(writer, operand->offset_bytes) : NULL;
        int64_t bytes = tensor_bytes(operand->tensor), own = device_plan_offset(writer->plan, operand->tensor);
        if (cpu_uses && (comes_in ? is_before : is_before != operand->is_staged && tensor_part(operand->tensor)))
            model_device_show_to_cpu(writer, operand->tensor);
        if (staged && is_before && comes_in) {
            copy(writer, staged, addresses.items[i], operand->tensor);
            control(writer, CONTROL_FLUSH, operand->offset_bytes, bytes);
        } else if (staged && !is_before && !is_input) {
            control(writer, CONTROL_INVALIDATE, operand->offset_bytes, bytes);
            copy(writer, addresses.items[i], staged, operand->tensor);
        }
        if (cpu_uses && !is_before && !is_input && own >= 0)
            control(writer, CONTROL_FLUSH, own, bytes);
    }
}

const char *model_device_close(const DeviceWriter *writer, const char *name)
{
    Text text = {.cx = writer->calls->cx};
    if (writer->plan)
        text_printf(&text, "static bool %s;\n\n", writer->is_open);
    text_line(&text, "void %s_close(void)", name);
    text_open(&text, "%s", "");
    if (writer->plan) {
        text_open(&text, "if (%s)", writer->is_open);
        cfile_write_control(writer->file, &text, CONTROL_CLOSE, 0, 0);
        text_close(&text);
        text_line(&text, "%s = false;", writer->is_open);
    }
    text_close(&text);
    text_add(&text, "\n");
    return text_string(&text);
}
