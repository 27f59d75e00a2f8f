/* What to do about an operator that Tenon lacks. A kernel can stand for most, but not for those below. */
#include "base/text.h"
#include "import/importer.h"
#include "syntax/lexer.h"

#include <fnmatch.h>

#define COMPILED_BY(tool, machine) \
    "the model was compiled by " tool ", and this holds code for " machine "; give the file from before " tool

static const struct {
    const char *patterns, *advice;
} advices[] = {
    {"ethos-u", COMPILED_BY("Vela", "an Ethos-U")},
    {"edgetpu-custom-op", COMPILED_BY("edgetpu_compiler", "an Edge TPU")},
    {"NeutronGraph", COMPILED_BY("neutron-converter", "a Neutron NPU")},
    {"DELEGATE DISPATCH_OP com.microsoft.EPContext",
     "this holds code that was compiled for an accelerator; give the file from before that"},
    {"com.microsoft.nchwc.* com.ms.internal.* com.microsoft.Fused* com.microsoft.Nhwc*",
     "ONNX Runtime's optimiser wrote this; give the file from before it"},
    {"FlexTensorList*",
     "the converter left this to TensorFlow, as it does with a recurrent layer whose batch size is open; give the model "
     "a fixed one, as in keras.Input(shape, batch_size=1), and convert it without SELECT_TF_OPS"},
    {"CALL STABLEHLO_WHILE STABLEHLO_COMPOSITE STABLEHLO_REDUCE* STABLEHLO_SCATTER STABLEHLO_SORT FlexWhile FlexIf "
     "FlexStatelessWhile FlexStatelessIf",
     "this operator is not supported, and it calls a subgraph, which a kernel cannot; convert the model with "
     "TFLITE_BUILTINS alone"},
    {"UNIQUE WHERE Unique FlexUnique FlexWhere",
     "the shape of its result depends on data, but memory is planned when building; end the model before it, and do "
     "this step on the outputs"},
    {"HASHTABLE* SKIP_GRAM String* RegexFullMatch ImageDecoder FlexString* FlexDecode* TFSentencepiece* ai.onnx.ml.ZipMap "
     "ai.onnx.ml.DictVectorizer ai.onnx.ml.CastMap",
     "it works on text, files or maps, which Tenon has no type for; take this step out of the model, and do it in your "
     "program"},
    {"RANDOM_* MULTINOMIAL Random* Multinomial Bernoulli FlexRandom*",
     "it draws random numbers, which the generated code has no source of; make them an input of the model"},
};

const char *advice_without_kernel(Context *cx, const char *name)
{
    for (int i = 0; i < COUNT_OF(advices); i++) {
        vec_each (pattern, text_words(cx, advices[i].patterns))
            if (!fnmatch(*pattern, name, 0))
                return advices[i].advice;
    }
    return NULL;
}

bool refuse_operator(Context *cx, const char *full_name, const char *name)
{
    const char *advice = advice_without_kernel(cx, full_name);
    if (advice)
        return cx_fail(cx, "%s", advice);
    return cx_fail(cx, "this operator is not supported; write it as `kernel %s` in a file, and give that to --with",
                   lexer_valid_name(cx, name));
}

/* A shape, a padding or a few numbers beside the data. */
bool input_is_setting(const Tensor *input, bool has_others)
{
    bool has_sizes = input->type == TYPE_I32 || input->type == TYPE_I64;
    bool is_list = input->rank <= 1 || (has_sizes && input->rank == 2 && input->shape[1] == 2);
    return is_list && (has_sizes || input->type == TYPE_BOOL || has_others) &&
           tensor_elements(input) <= (int64_t)2 * MAX_RANK;
}
