/* Notes how long ago each datagram was sent, which its body tells by the monotonic clock. A request
 * takes the notes, in nanoseconds. Built as a DLF. */
#define _POSIX_C_SOURCE 200809L
#include <string.h>
#include <tactus.h>
#include <time.h>

static int64_t notes[1 << 18];
static size_t count;

int tactus_handle(tactus_event *e) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    size_t len;
    const uint8_t *body = tactus_input(e, &len);
    int64_t sent;
    if (!tactus_get(e, "sender")) {
        uint8_t *output = tactus_output(e, count * sizeof *notes);
        if (!output) return tactus_fail(e, "there is no room for the notes");
        memcpy(output, notes, count * sizeof *notes);
        count = 0;
    } else if (len >= sizeof sent && count < sizeof notes / sizeof *notes) {
        memcpy(&sent, body, sizeof sent);
        notes[count++] = now.tv_sec * 1000000000 + now.tv_nsec - sent;
    }
    return 0;
}
