/* Uses 1 ms of CPU, or $BURN_US microseconds, then adds 1 to byte 0. Built as a DLF. */
#define _POSIX_C_SOURCE 200809L

#include <stdlib.h>
#include <tactus.h>
#include <time.h>

enum { STEPS_PER_LOOK = 2000 };

static int64_t burn_ns = 1000000;

int tactus_init(void) {
    const char *given = getenv("BURN_US");
    if (given) burn_ns = atoll(given) * 1000;
    return 0;
}

/* Not wall time, or a call that is kept off the CPU would do less work. */
static int64_t cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

int tactus_handle(tactus_event *e) {
    for (int64_t end = cpu_ns() + burn_ns; cpu_ns() < end;) {
        /* That clock is a system call, and a batch job spends its time outside the kernel. */
        for (volatile int step = 0; step < STEPS_PER_LOOK; step++) {}
    }
    size_t len;
    uint8_t *body = tactus_edit(e, &len);
    if (len > 0) body[0]++;
    return 0;
}
