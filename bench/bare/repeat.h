/* Times one piece of work over and over. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

static const int64_t SECOND = 1000000000;
/* However short the time is. */
static const int LEAST_TURNS = 3;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

/* Prints the nanoseconds that each turn took, one to a line, and closes the report. */
static void repeat(double seconds, void (*work)(void), FILE *report) {
    int64_t end = now() + (int64_t)(seconds * SECOND);
    for (int64_t turn = 0, start; (start = now()) < end || turn < LEAST_TURNS; turn++) {
        work();
        fprintf(report, "%" PRId64 "\n", now() - start);
    }
    if (fclose(report) != 0) err(1, "write");
}
