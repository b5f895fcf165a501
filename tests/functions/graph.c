/* A stage of a random graph. What it does is mirrored in tests/graphs/reference.rs.
 *
 * The query has five characters for each stage, so one deploy serves many behaviours. Libraries
 * with different `env` never share a process, so a library has its number built in as STAGE. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tactus.h"

#ifndef STAGE
#define STAGE atoi(getenv("STAGE"))
#endif
#define TRAIL "response.header.trail"

struct script {
    char action, sets, fault, times, one_in;
};

/* FNV-1a, then a last step that tells nothing from empty. */
static uint32_t mix(uint32_t hash, const void *bytes, size_t len) {
    for (size_t i = 0; bytes && i < len; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * 16777619;
    return (hash ^ (hash >> 15) ^ (bytes != NULL)) * 16777619;
}

/* A digest of all that the stage sees. A join's object is made only if it is read, so the actions
 * that can do without the input leave it alone. */
static uint32_t digest(tactus_event *e, char action) {
    const char *keys[] = {TRAIL, "mark", "error.stage", "error.kind", "error.attempts"};
    uint32_t hash = STAGE;
    size_t len = 0;
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        const char *value = tactus_get(e, keys[i]);
        hash = mix(hash, value, value ? strlen(value) : 0);
    }
    for (int n = 0; action == 'p' && n < STAGES; n++) {
        char name[16];
        sprintf(name, "s%d", n);
        const uint8_t *part = tactus_part(e, name, &len);
        hash = mix(hash, part, len);
    }
    if (action != 'p' && action != 'f') {
        const uint8_t *input = tactus_input(e, &len);
        hash = mix(hash, len ? input : (const uint8_t *)"", len);
    }
    return hash >> 8;
}

/* Adds the call to its run's log, and returns how many like it were there before. */
static int record(tactus_event *e, uint32_t hash) {
    char path[512], line[32], other[32];
    snprintf(path, sizeof path, "%s/%s", getenv("TACTUS_STATE"), tactus_get(e, "run"));
    int log = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600), calls = 0;
    if (write(log, line, sprintf(line, "s%d:%u\n", STAGE, hash)) < 0) abort();
    close(log);
    FILE *file = fopen(path, "r");
    while (fgets(other, sizeof other, file)) calls += !strcmp(line, other);
    fclose(file);
    return calls - 1;
}

static int reply(tactus_event *e, const char *bytes, size_t len) {
    memcpy(tactus_output(e, len), bytes, len);
    return 0;
}

int tactus_handle(tactus_event *e) {
    static char text[1 << 17];
    const struct script *s = (const struct script *)tactus_get(e, "query") + STAGE;
    uint32_t hash = digest(e, s->action);
    int before = record(e, hash);
    size_t len;

    if (s->fault != '-' && hash % (s->one_in - '0') == 0 && (s->times == '0' || before < s->times - '0')) {
        /* No retry or catch may see any of this. */
        uint8_t *body = tactus_edit(e, &len);
        if (len) memset(body, '!', len);
        tactus_set(e, TRAIL, "spoiled");
        if (s->fault == 'c') abort();
        return tactus_fail(e, "as scripted");
    }
    if (s->sets == 'y') {
        const char *trail = tactus_get(e, TRAIL);
        sprintf(text, "%s%c", trail ? trail : "", 'a' + STAGE);
        tactus_set(e, TRAIL, text);
        sprintf(text, "%u", hash % 3);
        tactus_set(e, "mark", text);
    }
    switch (s->action) {
    case 'f':
        tactus_forward(e);
        return 0;
    case 'e': {
        uint8_t *body = tactus_edit(e, &len);
        for (size_t i = 0; i < len; i++)
            if (body[i] >= '1' && body[i] <= '9') body[i] = '1' + (body[i] - '0') % 9;
        return 0;
    }
    case 'o':
    case 'p':
        return reply(e, text, sprintf(text, "{\"n\": %u,\"hash\":%u}", hash % 10, hash));
    case 'l':
        return reply(e, text, sprintf(text, "{\"n\":%*s%u}", (int)(hash % 100000), "", hash % 10));
    case 'a':
        len = sprintf(text, "[");
        for (uint32_t i = 0; i < hash % 5; i++)
            len += sprintf(text + len, "%s{\"n\":%u}", i ? ", " : "", (hash + i) % 10);
        return reply(e, text, len + sprintf(text + len, "]"));
    case 't':
        return reply(e, text, sprintf(text, "say \"%u\"\n", hash));
    case 'b':
        return reply(e, "\xff\x00\xfe\x80", 4);
    default:
        return 0;
    }
}
