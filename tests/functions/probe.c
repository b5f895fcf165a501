/* The function that the tests call. Built as it is, it is a handler; with -DCOMMAND it is a program.
 * It does what the path of the request says, with the query as the argument, unless its stage sets DO and ARG. */
#define _GNU_SOURCE
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifndef VERSION
#define VERSION "1"
#endif

#ifdef COMMAND
#include <ctype.h>

static const char *get(const char *key) {
    char name[256] = "TACTUS_";
    for (size_t i = 0; key[i]; i++) name[7 + i] = isalnum(key[i]) ? toupper(key[i]) : '_';
    return getenv(name);
}

static void set(const char *key, const char *value) {
    FILE *file = fopen(getenv("TACTUS_SET"), "w");
    fprintf(file, "%s=%s\n", key, value);
    fclose(file);
}

static int reply(const void *bytes, size_t len) {
    return fwrite(bytes, 1, len, stdout) != len;
}

static int echo(int step) {
    static char chunk[4096];
    for (size_t len; (len = fread(chunk, 1, sizeof chunk, stdin)); step = 0) {
        chunk[0] += step;
        reply(chunk, len);
    }
    return 0;
}

static int fail(const char *message) {
    fputs(message, stderr);
    return 3;
}

#else
#include "tactus.h"

static tactus_event *e;
#define get(key) tactus_get(e, key)
#define set(key, value) tactus_set(e, key, value)
#define fail(message) tactus_fail(e, message)

static int reply(const void *bytes, size_t len) {
    uint8_t *out = tactus_output(e, len);
    if (out) memcpy(out, bytes, len);
    return !out;
}

static int echo(int step) {
    size_t len = 0;
    uint8_t *body = step ? tactus_edit(e, &len) : (tactus_forward(e), NULL);
    if (len) body[0] += step;
    return 0;
}
#endif

static int say(const char *text) {
    return text ? reply(text, strlen(text)) : say("(none)");
}

static FILE *open_in(const char *variable, const char *name, const char *mode) {
    char path[1024];
    snprintf(path, sizeof path, "%s/%s", variable ? getenv(variable) : ".", name);
    return fopen(path, mode);
}

static int append(const char *variable, const char *name, const char *text) {
    FILE *file = open_in(variable, name, "a");
    return !file || fputs(text, file) < 0 || fclose(file);
}

static int show(const char *variable, const char *name) {
    char text[4096] = "";
    FILE *file = open_in(variable, name, "r");
    if (!file) return say(NULL);
    size_t len = fread(text, 1, sizeof text, file);
    fclose(file);
    return reply(text, len);
}

static int list(const char *name) {
    int entries = 0;
    char text[32];
    DIR *folder = opendir(name);
    for (struct dirent *entry; (entry = readdir(folder));) entries += entry->d_name[0] != '.';
    closedir(folder);
    snprintf(text, sizeof text, "%d", entries);
    return say(text);
}

static int fill(size_t len) {
    char *bytes = memset(malloc(len + 1), 'x', len);
    int status = reply(bytes, len);
    free(bytes);
    return status;
}

/* Says that it has begun, and waits until the test makes the file `name`. */
static int hold(const char *name) {
    append("TACTUS_STATE", "holding", "x");
    FILE *file;
    while (!(file = open_in("TACTUS_STATE", name, "r"))) usleep(2000);
    fclose(file);
    return say(VERSION);
}

#ifndef __wasm__
/* Computes for so many milliseconds of CPU time. */
static int burn(long milliseconds) {
    for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;) {}
    return say("burnt");
}
#endif

static int act(void) {
    static int calls;
    char text[32];
    const char *path = getenv("DO") ? getenv("DO") : get("path");
    const char *query = getenv("ARG") ? getenv("ARG") : get("query");
    snprintf(text, sizeof text, "%d", ++calls);
#define ON(name) if (!strcmp(path, name))
    ON("/") return echo(0);
    ON("/next") return echo(1);
    ON("/nothing") return 0;
    ON("/version") return say(VERSION);
    ON("/calls") return say(text);
    ON("/fill") return fill(atol(query));
    ON("/get") return say(get(query));
    ON("/env") return say(getenv(query));
    ON("/read") return show(NULL, query);
    ON("/list") return list(query);
    ON("/state") return append("TACTUS_STATE", "notes", query) || show("TACTUS_STATE", "notes");
    ON("/scratch") return append("TMPDIR", "notes", query) || show("TMPDIR", "notes");
    ON("/hold") return hold(query);
    ON("/log") return fprintf(stderr, "logged %s\n", query) < 0;
    ON("/fail") return say("half an answer"), fflush(stdout), fputs("secret\n", stderr), fail("as asked");
    ON("/crash") __builtin_trap();
    ON("/exit") exit(7);
    ON("/spin") for (volatile int turns = 0;; turns = !turns) {}
    ON("/set") return set(query, get("header.x-value")), 0;
    ON("/relay") return say(get("relayed")), set("relayed", "from the first"), 0;
    ON("/cookies") {
        set("response.header.set-cookie", "a=1");
        set("response.header.set-cookie", "b=2");
        set("response.header.x-once", "first");
        set("response.header.x-once", "last");
        set("response.status", "201");
        set("content-type", "text/plain");
        return 0;
    }
#ifndef __wasm__
    ON("/pid") return snprintf(text, sizeof text, "%d", getpid()), say(text);
    ON("/burn") return burn(atol(query));
#endif
#ifndef COMMAND
    ON("/blank") return !tactus_output(e, atol(query));
    ON("/resize") {
        say("kept");
        tactus_output(e, 100000);
        return !tactus_output(e, 3);
    }
    ON("/copy") {
        size_t len;
        const uint8_t *body = tactus_input(e, &len);
        return reply(body, len);
    }
    ON("/spoil") {
        /* Only the call that finds the state's `mended` leaves its input as it is. */
        FILE *mended = open_in("TACTUS_STATE", "mended", "r");
        if (mended) return fclose(mended), get("spoilt") ? fail("an attribute stayed") : echo(0);
        append("TACTUS_STATE", "mended", "");
        echo(1), set("spoilt", "yes");
        if (!strcmp(query, "crash")) __builtin_trap();
        if (!strcmp(query, "spin")) for (volatile int turns = 0;; turns = !turns) {}
        return fail("as asked");
    }
    ON("/part") {
        size_t len;
        const uint8_t *part = tactus_part(e, query, &len);
        return part ? reply(part, len) : say(NULL);
    }
    ON("/where") {
        const uint8_t *body = tactus_edit(e, NULL);
        snprintf(text, sizeof text, "%p", (const void *)body);
        if (get("where") && strcmp(get("where"), text)) return fail("the body moved");
        return set("where", text), 0;
    }
#endif
    return fail("no such action");
}

#ifdef COMMAND
int main(void) {
    return act();
}
#else
int tactus_init(void) {
    FILE *refusal = open_in("TACTUS_STATE", "refuse", "r");
    if (refusal) return puts("the device is missing"), 4;
    return append("TACTUS_STATE", "hooks", "init" VERSION " ");
}

void tactus_stop(void) {
    append("TACTUS_STATE", "hooks", "stop" VERSION " ");
}

int tactus_handle(tactus_event *event) {
    e = event;
    return act();
}
#endif
