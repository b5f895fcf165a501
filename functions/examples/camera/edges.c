/* A grey frame in; a mask of the same size out, 255 where the brightness changes sharply. */
#include <stdlib.h>

#include "tactus.h"

/* Sobel's operator answers a step of 1 with 4, so this is a step of 30 levels out of 255:
 * well over sensor noise and uneven light. */
enum { THRESHOLD = 4 * 30, EDGE = 255 };

/* A size from an attribute, or 0. */
static size_t dimension(tactus_event *e, const char *key) {
    const char *value = tactus_get(e, key);
    return value ? strtoul(value, NULL, 10) : 0;
}

static int is_edge(const uint8_t *pixel, size_t width) {
    const uint8_t *above = pixel - width, *below = pixel + width;
    int dx = (above[1] + 2 * pixel[1] + below[1]) - (above[-1] + 2 * pixel[-1] + below[-1]);
    int dy = (below[-1] + 2 * below[0] + below[1]) - (above[-1] + 2 * above[0] + above[1]);
    return dx * dx + dy * dy > THRESHOLD * THRESHOLD;
}

int tactus_handle(tactus_event *e) {
    size_t len, width = dimension(e, "frame.width"), height = dimension(e, "frame.height");
    const uint8_t *grey = tactus_input(e, &len);
    if (width == 0 || len % width != 0 || len / width != height) {
        return tactus_fail(e, "the body is not frame.width by frame.height bytes");
    }

    uint8_t *mask = tactus_output(e, len);
    if (!mask) return tactus_fail(e, "no room for the mask");

    /* The border has too few neighbours, and stays zero. */
    for (size_t y = 1; y + 1 < height; y++) {
        for (size_t x = 1; x + 1 < width; x++) {
            size_t at = y * width + x;
            if (is_edge(grey + at, width)) mask[at] = EDGE;
        }
    }
    return 0;
}
