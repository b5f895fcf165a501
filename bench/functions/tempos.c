/* The test function of TEMPOS, done $PASSES times over. Built as a DLF and as a WASM handler. */
#include "tempos.h"

#include <stdlib.h>
#include <tactus.h>

static int passes = 1;

int tactus_init(void) {
    const char *given = getenv("PASSES");
    if (given) passes = atoi(given);
    return 0;
}

int tactus_handle(tactus_event *e) {
    size_t len, size = 0;
    const uint8_t *event = tactus_input(e, &len);
    char answer[ANSWER_ROOM];
    for (int pass = 0; pass < passes; pass++) size = tempos(event, len, answer);
    uint8_t *output = size ? tactus_output(e, size) : NULL;
    if (!output) return tactus_fail(e, "there is no pattern, or no room for the output");
    memcpy(output, answer, size);
    return 0;
}
