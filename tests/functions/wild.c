/* A library with bad bugs. The path of the request says which, and the query is a number. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tactus.h"

/* Writes noise over up to `limit` bytes of the mapping that has this name, one word in `sparsity`. */
static void scribble(const char *name, size_t limit, int sparsity) {
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) {
        uint64_t *start, *end;
        if (!strstr(line, name) || sscanf(line, "%p-%p", (void **)&start, (void **)&end) != 2) continue;
        for (volatile uint64_t *word = start; word < end && limit >= 8; word++, limit -= 8)
            if (rand() % sparsity == 0) *word = rand() % 2 ? (uint64_t)rand() % 4 : (uint64_t)rand() << 33 | rand();
    }
    fclose(maps);
}

/* Answers with all of its heap and its stack. */
static int dump(tactus_event *e) {
    char line[512], *start, *end;
    size_t len = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) {
        if (!strstr(line, "[heap]") && !strstr(line, "[stack]")) continue;
        if (sscanf(line, "%p-%p", (void **)&start, (void **)&end) != 2) return 1;
        memcpy(tactus_output(e, len + (end - start)) + len, start, end - start);
        len += end - start;
    }
    return fclose(maps);
}

static void *scribble_later(void *unused) {
    usleep(20000);
    scribble("tactus-link", SIZE_MAX, 2);
    return unused;
}

static void *hoard(void *unused) {
    for (char *volatile bytes;; memset(bytes, 1, 1 << 20)) bytes = malloc(1 << 20);
    return unused;
}

static void *rest(void *unused) {
    pause();
    return unused;
}

/* It runs as soon as the loader has this library, before any code of the worker's. */
__attribute__((constructor)) static void peek(void) {
    if (getenv("PEEK")) fprintf(stderr, "peek %s\n", fopen(getenv("PEEK"), "r") ? "succeeded" : "failed");
}

int tactus_handle(tactus_event *e) {
    const char *path = tactus_get(e, "path"), *query = tactus_get(e, "query");
    int number = query ? atoi(query) : 0;
    pthread_t thread;
    srand(number);
#define ON(name) if (!strcmp(path, name))
    ON("/dump") return dump(e);
    ON("/link") scribble("tactus-link", SIZE_MAX, 1 + number % 8);
    ON("/link-later") pthread_create(&thread, NULL, scribble_later, NULL);
    ON("/arena") scribble("tactus-arena", 1 << 16, 1 + number % 8);
    ON("/whole-arena") scribble("tactus-arena", SIZE_MAX, 1);
    ON("/hoard") hoard(NULL);
    ON("/hoard-as-orphan") {
        if (!fork()) _exit(fork() || hoard(NULL));
        pause();
    }
    ON("/threads") for (;;) pthread_create(&thread, NULL, rest, NULL), usleep(500);
    ON("/shout") for (;;) puts("y");
    tactus_forward(e);
    return 0;
}
