/* Preloaded, this makes the CPU seem to stop at AVX2, to every library in the process, whether it has a switch or not.
 * Linux turns CPUID into a fault on request; the handler answers in its place, without the later features. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define BIT(n) (UINT32_C(1) << (n))

enum { EAX, EBX, ECX, EDX, EXTENDED_FEATURES = 7 };

/* By subleaf: AVX-512 and AMX; then AVX-VNNI, AVX10, APX and their kin. */
static const uint32_t hidden[2][4] = {
    {0, BIT(16) | BIT(17) | BIT(21) | BIT(26) | BIT(27) | BIT(28) | BIT(30) | BIT(31),
     BIT(1) | BIT(6) | BIT(11) | BIT(12) | BIT(14), BIT(2) | BIT(3) | BIT(8) | BIT(22) | BIT(23) | BIT(24) | BIT(25)},
    {UINT32_MAX, 0, 0, UINT32_MAX},
};

int is_held;
long faults;

static int allow_cpuid(int allowed)
{
    return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed) == 0;
}

static void answer_cpuid(int number, siginfo_t *fault, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (fault->si_code != SI_KERNEL || memcmp((const void *)registers[REG_RIP], "\x0f\xa2", 2) != 0) {
        signal(number, SIG_DFL);
        return;
    }
    uint32_t leaf = (uint32_t)registers[REG_RAX], subleaf = (uint32_t)registers[REG_RCX], answer[4];
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, answer[EAX], answer[EBX], answer[ECX], answer[EDX]);
    allow_cpuid(0);
    for (int word = EAX; word <= EDX && leaf == EXTENDED_FEATURES && subleaf < 2; word++)
        answer[word] &= ~hidden[subleaf][word];
    registers[REG_RAX] = answer[EAX];
    registers[REG_RBX] = answer[EBX];
    registers[REG_RCX] = answer[ECX];
    registers[REG_RDX] = answer[EDX];
    registers[REG_RIP] += 2;
    faults++;
}

__attribute__((constructor)) static void hold(void)
{
    struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
    is_held = sigaction(SIGSEGV, &action, 0) == 0 && allow_cpuid(0);
}

/* Whether this thread has ever written a mask register or one of the vector registers 16 to 31. */
int has_used_avx512(void)
{
    uint32_t in_use, high;
    __asm__ volatile("xgetbv" : "=a"(in_use), "=d"(high) : "c"(1));
    return (in_use & (BIT(5) | BIT(7))) != 0;
}
