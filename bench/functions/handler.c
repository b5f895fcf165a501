/* Adds 1 to byte 0, in place. Built as a DLF and as a WASM handler. */
#include <tactus.h>

int tactus_handle(tactus_event *e) {
    size_t len;
    uint8_t *body = tactus_edit(e, &len);
    if (len > 0) body[0]++;
    return 0;
}
