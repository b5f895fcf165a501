/* Sleeps for the milliseconds that the file `nap` in its state folder gives, and outputs that
   number. So its speed differs by node and can change, and the answer tells. Built as a DLF. */
#define _POSIX_C_SOURCE 200809L

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tactus.h>
#include <time.h>

int tactus_handle(tactus_event *e) {
    char path[PATH_MAX], digits[sizeof "999"] = "";
    snprintf(path, sizeof path, "%s/nap", getenv("TACTUS_STATE"));
    FILE *file = fopen(path, "r");
    if (!file) return tactus_fail(e, "there is no file `nap`");
    size_t len = fread(digits, 1, sizeof digits - 1, file);
    fclose(file);

    nanosleep(&(struct timespec){.tv_nsec = atoi(digits) * 1000000L}, NULL);
    uint8_t *output = tactus_output(e, len);
    if (!output) return tactus_fail(e, "there is no room for the output");
    memcpy(output, digits, len);
    return 0;
}
