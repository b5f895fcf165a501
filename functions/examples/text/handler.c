/* The function as a handler: a shared library or a warm WASM instance. */
#include <string.h>

#include "tactus.h"
#include "tally.h"

int tactus_handle(tactus_event *e) {
    size_t len;
    const uint8_t *input = tactus_input(e, &len);

    char reply[TALLY_REPLY_SIZE];
    if (!tally(input, len, reply)) return tactus_fail(e, reply);

    size_t reply_len = strlen(reply);
    uint8_t *output = tactus_output(e, reply_len);
    if (!output) return tactus_fail(e, "the reply is longer than max_body");
    memcpy(output, reply, reply_len);
    tactus_set(e, "content-type", "application/json");
    return 0;
}
