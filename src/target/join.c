/* Several devices beside one CPU. They become one device that has all their memories, queues and instructions, so
 * nothing after this knows the difference. A control that lowering calls by name does each device's in turn. */
#include "target/accelerator.h"

#include "base/text.h"

#include <string.h>

/* What would apply to every instruction, or numbers its queues, or has a clock of its own. */
static const char *obstacle(const Device *device, bool is_first)
{
    vec_each (entry, device->runtime)
        if (text_ends_with(*entry, "/"))
            return "has a simulator of its own";
    if (device_staging_memory(device) || device->micro_ops)
        return "has a memory with a `pointer`, or `micro_ops`";
    return !is_first && device_control(device, CONTROL_SIGNAL) ? "has `tokens`, which only the first device may" : NULL;
}

static const Instr *one_after_another(Context *cx, const Instr *first, const Instr *second)
{
    Instr *both = cx_copy(cx, first, sizeof *first);
    const char *template = second->c_template;
    if (first->meaning->params.count) { /* `start` has one, under any name */
        const char *const pair[][2] = {{cx_format(cx, "{%s}", second->meaning->params.items[0]->name),
                                        cx_format(cx, "{%s}", first->meaning->params.items[0]->name)}};
        template = text_replace(cx, template, pair, 1);
    }
    both->c_template = cx_format(cx, "%s\n%s", first->c_template, template);
    both->declarations = (NameList){0};
    names_add_all(cx, &both->declarations, first->declarations);
    names_add_all(cx, &both->declarations, second->declarations);
    return both;
}

static void join_controls(Context *cx, Device *device, const Device *other)
{
    NameList shared = text_words(cx, CONTROL_START " " CONTROL_FINISH " " CONTROL_FENCE " " CONTROL_PUBLISH);
    vec_each (control, other->controls) {
        const char *name = (*control)->meaning->name;
        if (!device_control(device, name))
            vec_push(cx, &device->controls, *control);
        else if (names_find(shared, name) < 0 || (*control)->values.count)
            cx_fail(cx, "two devices have a control called %s%s", name,
                    (*control)->values.count ? ", and the second has a `let`" : "; rename one");
        else
            vec_each (own, device->controls)
                *own = strcmp((*own)->meaning->name, name) ? *own : one_after_another(cx, *own, *control);
    }
}

static void join_parts(Context *cx, Device *device, const Device *other)
{
    /* Taking the hardware not to order its accesses costs fences, and is never wrong. */
    device->is_interlocked =
        (device->is_interlocked || !device->memories.count) && (other->is_interlocked || !other->memories.count);
    vec_each (memory, other->memories) {
        if (device_memory(device, memory->name))
            cx_fail(cx, "two devices have a memory called %s; rename one", memory->name);
        vec_push(cx, &device->memories, *memory);
    }
    vec_each (queue, other->queues) {
        if (device_queue(device, queue->name) >= 0)
            cx_fail(cx, "two devices have a queue called %s; rename one", queue->name);
        else if (device->queues.count == MAX_QUEUES)
            cx_fail(cx, "the devices have more than %d queues in all", MAX_QUEUES);
        else
            vec_push(cx, &device->queues, *queue);
    }
    if (!device->runtime.count != !other->runtime.count)
        cx_fail(cx, "either every device has a `runtime`, or none does and Tenon simulates them all");
    if ((device->rounding && other->rounding && device->rounding != other->rounding) ||
        (device->pin && other->pin && strcmp(device->pin, other->pin) != 0))
        cx_fail(cx, "the devices differ in `requantize` or `pin`");
    device->rounding = device->rounding ? device->rounding : other->rounding;
    device->pin = device->pin ? device->pin : other->pin;
    names_add_all(cx, &device->runtime, other->runtime);
    vec_append(cx, &device->runtime_flags, other->runtime_flags);
    names_add_all(cx, &device->design.facts, other->design.facts);
    names_add_all(cx, &device->design.guards, other->design.guards);
    join_controls(cx, device, other);
}

bool device_join(Context *cx, Target *target, const Target *other)
{
    if (!other->device || !other->device->queues.count)
        return cx_fail(cx, "the target %s has no accelerator", other->name);
    if (other->architecture && (!target->architecture || strcmp(other->architecture, target->architecture) != 0))
        return cx_fail(cx, "%s is for a CPU of the architecture %s, and this target's is not", other->name,
                       other->architecture);
    const char *ours = target->device ? obstacle(target->device, true) : NULL, *theirs = obstacle(other->device, false);
    if (target->device && (ours || theirs))
        return cx_fail(cx, "%s cannot share the CPU: %s %s", other->name, ours ? "the device before it" : "it",
                       ours ? ours : theirs);
    if (target->device)
        join_parts(cx, target->device, other->device);
    else
        target->device = other->device;
    vec_each (instr, other->instrs) {
        if ((*instr)->queue && instrs_find(target->instrs, (*instr)->meaning->name))
            cx_fail(cx, "two devices have an instruction called %s; rename one", (*instr)->meaning->name);
        if ((*instr)->queue && !cx->failed)
            vec_push(cx, &target->instrs, device_adopt(cx, target, *instr));
    }
    if (!target->cpu && !target->architecture)
        target->cpu = other->cpu;
    names_add_all(cx, &target->includes, other->includes);
    names_add_all(cx, &target->declarations, other->declarations);
    names_add_all(cx, &target->settable, other->settable);
    names_add_all(cx, &target->set_macros, other->set_macros);
    return !cx->failed;
}
