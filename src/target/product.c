#include "target/product.h"

static const Expr *converted_load(const Expr *factor)
{
    const Expr *load = factor->kind == EXPR_CAST ? factor->args[0] : factor;
    return load->kind == EXPR_LOAD ? load : NULL;
}

static bool recognise(const Instr *instr, ProductInstr *product)
{
    const Stmt *store = instr->meaning->body;
    while (store->kind == STMT_FOR)
        store = store->loop.body;
    if (store->kind != STMT_STORE || !store->store.updates || store->store.op != OP_ADD ||
        !expr_is_op(store->store.value, OP_MUL) || instr->meaning->params.count != 3)
        return false;
    const Expr *data = converted_load(store->store.value->args[0]),
               *weights = converted_load(store->store.value->args[1]);
    const Buffer *sums = store->store.target->buffer;
    if (!data || !weights || (sums->memory && !buffer_in(sums, MEMORY_REGISTER)) || weights->count == 0 ||
        buffer_elements(sums) < 1 || buffer_elements(data->buffer) < 1 || buffer_elements(weights->buffer) < 1)
        return false;
    int64_t lanes = buffer_elements(sums), group = buffer_elements(weights->buffer) / lanes;
    const Expr *sum = store->store.target;
    *product = (ProductInstr){
        .instr = instr,
        .lanes = lanes,
        .group = group,
        .sum_type = sums->type,
        .data_type = data->type,
        .weight_type = weights->type,
        .data_per_lane = buffer_elements(data->buffer) != group,
        .sums_in_vector = lanes > 1 && sums->memory,
        .lanes_innermost = sum->count && weights->args[weights->count - 1] == sum->args[sum->count - 1],
    };
    const Expr *spacing = weights->buffer->strides[0], *data_step = data->buffer->strides[0];
    product->weight_spacing = group;
    if (spacing && (product->lanes_innermost || !expr_get_int(spacing, &product->weight_spacing)))
        return false;
    bool takes_rows = product->data_per_lane && group > 1;
    return group >= 1 && instr->meaning->sizes.count == takes_rows &&
           (!takes_rows || data_step == instr->meaning->sizes.items[0]);
}

ProductInstrList target_products(Context *cx, const Target *target)
{
    ProductInstrList products = {0};
    ProductInstr product;
    vec_each (instr, target->instrs)
        if (recognise(*instr, &product)) {
            const int64_t *most_sums = map_get_name(&target->accumulators, (*instr)->meaning->name);
            product.most_sums = most_sums ? *most_sums : 0;
            vec_push(cx, &products, product);
        }
    return products;
}

bool target_prefers_unsigned_data(const Target *target)
{
    ProductInstr product;
    vec_each (instr, target->instrs)
        if (recognise(*instr, &product) && type_is_integer(product.sum_type))
            return product.data_type == TYPE_U8;
    return false;
}
