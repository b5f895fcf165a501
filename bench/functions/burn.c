/* Uses 1 ms of CPU, then adds 1 to byte 0. Built as a DLF. */
#define _POSIX_C_SOURCE 200809L

#include <tactus.h>
#include <time.h>

enum { BURN_NS = 1000000, STEPS_PER_LOOK = 2000 };

/* Not wall time, or a call that is kept off the CPU would do less work. */
static int64_t cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

int tactus_handle(tactus_event *e) {
    for (int64_t end = cpu_ns() + BURN_NS; cpu_ns() < end;) {
        /* That clock is a system call, and a batch job spends its time outside the kernel. */
        for (volatile int step = 0; step < STEPS_PER_LOOK; step++) {}
    }
    size_t len;
    uint8_t *body = tactus_edit(e, &len);
    if (len > 0) body[0]++;
    return 0;
}
