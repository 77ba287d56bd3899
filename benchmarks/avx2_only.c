/* Hides AVX-512, VNNI and AMX from a program and its children, so that their libraries choose AVX2 kernels.
 * It needs Linux, and "cpuid_fault" among the flags in /proc/cpuinfo. docs/performance.md shows its use. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || *(unsigned short *)registers[REG_RIP] != 0xA20F) { /* A real fault. */
        signal(number, SIG_DFL);
        return;
    }
    unsigned leaf = registers[REG_RAX], part = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, part, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && part == 0) b &= ~0xDC230000, c &= ~0x00005842, d &= ~0x03C0010C;
    if (leaf == 7 && part == 1) a = d = 0;
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

/* PyTorch's data loaders set a handler of their own, which would take a trapped CPUID for a crash. */
int sigaction(int number, const struct sigaction *action, struct sigaction *previous) {
    typeof(sigaction) *real = dlsym(RTLD_NEXT, "sigaction");
    return real(number, number == SIGSEGV && action && action->sa_sigaction != answer ? NULL : action, previous);
}

__attribute__((constructor)) static void begin(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0)) {
        perror("cannot trap CPUID");
        exit(1);
    }
}
