/* Adds 1 to byte 0, after a sleep of 10 ms if the request's path is /slow. Built as a DLF. */
#define _POSIX_C_SOURCE 200809L

#include <string.h>
#include <tactus.h>
#include <time.h>

int tactus_handle(tactus_event *e) {
    const char *path = tactus_get(e, "path");
    if (path && strcmp(path, "/slow") == 0) nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    size_t len;
    uint8_t *body = tactus_edit(e, &len);
    if (len > 0) body[0]++;
    return 0;
}
