#include <ctype.h>

#include "tactus.h"

int tactus_handle(tactus_event *e) {
    size_t len;
    uint8_t *body = tactus_edit(e, &len);
    for (size_t i = 0; i < len; i++) body[i] = (uint8_t)toupper(body[i]);
    tactus_set(e, "content-type", "text/plain");
    return 0;
}
