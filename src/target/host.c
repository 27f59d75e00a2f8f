/* What this machine can run. Descriptions say where the CPU reports each feature. */
#include "target/target.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>

static const char host_architecture[] = "x86_64";

static uint64_t saved_state(void)
{
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_OSXSAVE))
        return 0;
    __asm__("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return eax;
}

static uint64_t read_word(const Probe *probe)
{
    unsigned words[4] = {0};
    if (probe->is_hwcap || (saved_state() & probe->state) != probe->state)
        return 0;
    __get_cpuid_count(probe->leaf, probe->subleaf, &words[0], &words[1], &words[2], &words[3]);
    return words[probe->word];
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

static const char host_architecture[] = "aarch64";

static uint64_t read_word(const Probe *probe)
{
    return probe->is_hwcap ? getauxval(probe->word == 1 ? AT_HWCAP : AT_HWCAP2) : 0;
}

#else
static const char host_architecture[] = "";

static uint64_t read_word(const Probe *probe)
{
    (void)probe;
    return 0;
}
#endif

static bool is_foreign(const Target *target)
{
    return target->architecture && strcmp(target->architecture, host_architecture) != 0;
}

const char *target_missing_on_host(const Target *target)
{
    if (is_foreign(target))
        return target->architecture;
    if (target->platform != PLATFORM_POSIX)
        return "a board";
    vec_each (feature, target->cpu_features) {
        const Probe *probe = map_get_name(&target->probes, *feature);
        if (probe->bit < 0 || !(read_word(probe) >> probe->bit & 1))
            return probe->lack;
    }
    return NULL;
}

bool target_is_cross(const Target *target)
{
    return target->compiler && (is_foreign(target) || target->platform != PLATFORM_POSIX);
}
