/* Sleeps for the milliseconds that the file `nap` in its state folder gives, and outputs that
   number. So its speed differs by node, and the answer tells which ran it. Built as a DLF. */
#define _POSIX_C_SOURCE 200809L

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <tactus.h>
#include <time.h>

static int nap_ms;

int tactus_init(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/nap", getenv("TACTUS_STATE"));
    FILE *file = fopen(path, "r");
    if (!file) return 1;
    int found = fscanf(file, "%1d", &nap_ms);
    fclose(file);
    return found != 1;
}

int tactus_handle(tactus_event *e) {
    nanosleep(&(struct timespec){.tv_nsec = nap_ms * 1000000L}, NULL);
    uint8_t *output = tactus_output(e, 1);
    if (!output) return tactus_fail(e, "there is no room for the output");
    output[0] = (uint8_t)('0' + nap_ms);
    return 0;
}
