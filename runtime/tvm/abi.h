/* The types of Apache TVM's packed calling convention and of its function registry, laid out as in TVM 0.18. */
#ifndef TENON_TVM_ABI_H
#define TENON_TVM_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { kDLCPU = 1 };
enum { kDLInt, kDLUInt, kDLFloat, kDLBfloat = 4, kDLBool = 6 };
enum { kTVMOpaqueHandle = 3, kTVMNullptr = 4, kTVMDLTensorHandle = 7, kTVMNDArrayHandle = 13 };
enum { kTvmErrorNoError, kTvmErrorFunctionNameNotFound = 0x100, kTvmErrorFunctionIndexInvalid };

typedef struct {
    int32_t device_type, device_id;
} DLDevice;

typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} DLDataType;

typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

typedef union {
    int64_t v_int64;
    double v_float64;
    void *v_handle;
    const char *v_str;
    DLDataType v_type;
    DLDevice v_device;
} TVMValue;

typedef int32_t (*TVMBackendPackedCFunc)(TVMValue *args, int *type_codes, int num_args, TVMValue *out_value,
                                         int *out_type_code, void *resource_handle);

typedef uint16_t tvm_function_index_t;
typedef int tvm_crt_error_t;

typedef struct TVMFuncRegistry {
    const char *names; /* a count in two bytes, each name with its NUL, then one more NUL */
    const TVMBackendPackedCFunc *funcs;
} TVMFuncRegistry;

typedef struct TVMModule {
    const TVMFuncRegistry *registry;
} TVMModule;

const TVMModule *TVMSystemLibEntryPoint(void);
tvm_crt_error_t TVMFuncRegistry_Lookup(const TVMFuncRegistry *registry, const char *name, tvm_function_index_t *index);
tvm_crt_error_t TVMFuncRegistry_GetByIndex(const TVMFuncRegistry *registry, tvm_function_index_t index,
                                           TVMBackendPackedCFunc *function);

#ifdef __cplusplus
}
#endif

#endif
