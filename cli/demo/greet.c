/* Puts a greeting before the body. */
#include <string.h>

#include "tactus.h"

int tactus_handle(tactus_event *e) {
    static const char greeting[] = "hello, ";
    const size_t prefix = sizeof greeting - 1;

    size_t len;
    const uint8_t *name = tactus_input(e, &len);
    uint8_t *out = tactus_output(e, prefix + len);
    if (!out) return tactus_fail(e, "the name is too long");
    memcpy(out, greeting, prefix);
    memcpy(out + prefix, name, len);
    tactus_set(e, "content-type", "text/plain; charset=utf-8");
    return 0;
}
