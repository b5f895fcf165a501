/* Notes how late each tick reaches it. A request takes the notes: nanoseconds and missed ticks. */
#define _POSIX_C_SOURCE 200809L
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tactus.h"

static int64_t notes[1 << 18];
static size_t count;

int tactus_init(void) {
    /* So that no tick meets a page fault. */
    memset(notes, 1, sizeof notes);
    return 0;
}

int tactus_handle(tactus_event *e) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const char *due = tactus_get(e, "tick.due");
    if (!due) {
        uint8_t *output = tactus_output(e, count * sizeof *notes);
        if (!output) return 1;
        memcpy(output, notes, count * sizeof *notes);
        count = 0;
    } else if (count < sizeof notes / sizeof *notes) {
        notes[count++] = now.tv_sec * 1000000000 + now.tv_nsec - atoll(due);
        notes[count++] = atoll(tactus_get(e, "tick.missed"));
    }
    return 0;
}
