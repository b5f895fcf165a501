/* Takes a vibration velocity in mm/s, as text, and gives an alarm if that is over $LIMIT. */
#include <stdio.h>
#include <stdlib.h>

#include "tactus.h"

static double limit;

int tactus_init(void) {
    const char *text = getenv("LIMIT");
    return !text || sscanf(text, "%lf", &limit) != 1;
}

int tactus_handle(tactus_event *e) {
    size_t len;
    const char *body = (const char *)tactus_input(e, &len);
    char reading[32], rest;
    double velocity;
    snprintf(reading, sizeof reading, "%.*s", (int)len, body);
    if (len >= sizeof reading || sscanf(reading, "%lf %c", &velocity, &rest) != 1 || !(velocity >= 0))
        return tactus_fail(e, "a reading is a number of mm/s");

    tactus_set(e, "verdict", velocity > limit ? "alarm" : "ok");
    const char *sensor = tactus_get(e, "topic");
    if (!sensor) sensor = "a caller";
    const char *format = "%s: %g mm/s is over %g";
    int size = snprintf(NULL, 0, format, sensor, velocity, limit);
    char *alarm = (char *)tactus_output(e, (size_t)size + 1);
    if (!alarm) return 1;
    snprintf(alarm, (size_t)size + 1, format, sensor, velocity, limit);
    tactus_output(e, (size_t)size);
    return 0;
}
