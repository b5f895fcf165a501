/* The function as a command: a process or a fresh WASI instance for each event. */
#include <stdio.h>
#include <stdlib.h>

#include "tally.h"

static _Noreturn void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(EXIT_FAILURE);
}

static char *read_body(size_t *len) {
    char *body = NULL;
    *len = 0;
    for (size_t room = 16 * 1024; !feof(stdin); room *= 2) {
        body = realloc(body, room);
        if (!body) fail("out of memory");
        *len += fread(body + *len, 1, room - *len, stdin);
        if (ferror(stdin)) fail("cannot read the event");
    }
    return body;
}

static void set_attribute(const char *key, const char *value) {
    const char *path = getenv("TACTUS_SET");
    if (!path) return; /* Run from a shell, with no node to tell. */

    FILE *file = fopen(path, "a");
    if (!file || fprintf(file, "%s=%s\n", key, value) < 0 || fclose(file) != 0) {
        fail("cannot write to $TACTUS_SET");
    }
}

int main(void) {
    size_t len;
    char *body = read_body(&len);

    char reply[TALLY_REPLY_SIZE];
    bool done = tally(body, len, reply);
    free(body);
    if (!done) fail(reply);

    set_attribute("content-type", "application/json");
    if (fputs(reply, stdout) == EOF || fflush(stdout) != 0) fail("cannot write the reply");
    return EXIT_SUCCESS;
}
