/* Outputs the body's first and last bytes, as a JSON array. Built as a DLF. */
#include <stdio.h>
#include <string.h>
#include <tactus.h>

int tactus_handle(tactus_event *e) {
    size_t len;
    const uint8_t *body = tactus_input(e, &len);
    if (len == 0) return tactus_fail(e, "the body is empty");
    char json[sizeof "[255,255]"];
    size_t size = (size_t)snprintf(json, sizeof json, "[%d,%d]", body[0], body[len - 1]);
    uint8_t *output = tactus_output(e, size);
    if (!output) return tactus_fail(e, "there is no room for the output");
    memcpy(output, json, size);
    return 0;
}
