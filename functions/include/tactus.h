/* The Tactus handler interface for C and C++. There is no library to link, and one source
 * builds as both kinds of handler:
 *
 *   cc -O2 -shared -fPIC handler.c -o handler.so
 *   clang -O2 --target=wasm32-wasi -mexec-model=reactor handler.c -o handler.wasm
 *
 * Every pointer that these calls return is valid until tactus_handle returns, except that
 * tactus_output may move the buffer that it returned before.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef TACTUS_H
#define TACTUS_H

#include <stddef.h>
#include <stdint.h>
#ifdef __wasm__
#include <stdlib.h>
#include <string.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __wasm__
#define TACTUS_HANDLER_
#define TACTUS_HOOK_(name) __attribute__((export_name(#name)))
#else
#define TACTUS_HANDLER_ __attribute__((visibility("default")))
#define TACTUS_HOOK_(name) TACTUS_HANDLER_
#endif

typedef struct tactus_event tactus_event;

/* ---- What you write ---- */

/* Called once for each event, never twice at once in one worker. 0 is success. */
TACTUS_HANDLER_ int tactus_handle(tactus_event *e);

/* Optional. Called in each worker before any traffic. Anything but 0 fails the deploy. */
TACTUS_HOOK_(tactus_init) int tactus_init(void);

/* Optional. Called when a worker exits in order. */
TACTUS_HOOK_(tactus_stop) void tactus_stop(void);

/* ---- What you call ----
 * The last of output, edit and forward decides the output. With none, the output is empty. */

/* The body of the event. */
static inline const uint8_t *tactus_input(tactus_event *e, size_t *len);

/* In a join: the output of the branch that starts at the stage `name`, as it is and not as JSON.
 * NULL if there is no such branch, or it was dropped. */
static inline const uint8_t *tactus_part(tactus_event *e, const char *name, size_t *len);

/* Makes a new buffer of len zero bytes the output; NULL past max_body. Calling it again
 * resizes that buffer and keeps its bytes: ask for enough, write, then ask for what you wrote. */
static inline uint8_t *tactus_output(tactus_event *e, size_t len);

/* Makes the input, writable, the output. It is copied first only if a retry, a catch or another
 * branch needs the original, so write through this pointer alone. */
static inline uint8_t *tactus_edit(tactus_event *e, size_t *len);

/* Makes the input, as it is, the output. */
static inline void tactus_forward(tactus_event *e);

/* An attribute, or NULL. */
static inline const char *tactus_get(tactus_event *e, const char *key);

/* Sets an attribute for this stage, the later ones and the reply. */
static inline void tactus_set(tactus_event *e, const char *key, const char *value);

/* Fails the run with a message for the caller: return tactus_fail(e, "why"); */
static inline int tactus_fail(tactus_event *e, const char *message);

#ifndef __wasm__
/* ---- As a shared library: the event starts with the worker's table of calls. ---- */

struct tactus_calls {
    size_t size; /* of this table, which only ever grows at its end */
    const uint8_t *(*input)(tactus_event *, size_t *);
    uint8_t *(*output)(tactus_event *, size_t);
    uint8_t *(*edit)(tactus_event *, size_t *);
    void (*forward)(tactus_event *);
    const char *(*get)(tactus_event *, const char *, size_t);
    void (*set)(tactus_event *, const char *, size_t, const char *, size_t);
    void (*fail)(tactus_event *, const char *, size_t);
    const uint8_t *(*part)(tactus_event *, const char *, size_t, size_t *);
};

struct tactus_event {
    const struct tactus_calls *calls;
};

static inline const uint8_t *tactus_input(tactus_event *e, size_t *len) {
    return e->calls->input(e, len);
}

static inline const uint8_t *tactus_part(tactus_event *e, const char *name, size_t *len) {
    return e->calls->part(e, name, __builtin_strlen(name), len);
}

static inline uint8_t *tactus_output(tactus_event *e, size_t len) {
    return e->calls->output(e, len);
}

static inline uint8_t *tactus_edit(tactus_event *e, size_t *len) {
    return e->calls->edit(e, len);
}

static inline void tactus_forward(tactus_event *e) {
    e->calls->forward(e);
}

static inline const char *tactus_get(tactus_event *e, const char *key) {
    return e->calls->get(e, key, __builtin_strlen(key));
}

static inline void tactus_set(tactus_event *e, const char *key, const char *value) {
    e->calls->set(e, key, __builtin_strlen(key), value, __builtin_strlen(value));
}

static inline int tactus_fail(tactus_event *e, const char *message) {
    e->calls->fail(e, message, __builtin_strlen(message));
    return 1;
}

#else
/* ---- As WASM: the body is copied in when first asked for, and out when the handler returns. ---- */

#define TACTUS_IMPORT_(name) __attribute__((import_module("tactus"), import_name(#name)))
TACTUS_IMPORT_(read) void tactus_host_read(uint8_t *to);
TACTUS_IMPORT_(write) void tactus_host_write(const uint8_t *from, size_t len);
TACTUS_IMPORT_(forward) void tactus_host_forward(void);
TACTUS_IMPORT_(get) int32_t tactus_host_get(const char *key, size_t key_len, char *to, size_t room);
TACTUS_IMPORT_(set) void tactus_host_set(const char *key, size_t key_len, const char *value, size_t len);
TACTUS_IMPORT_(fail) void tactus_host_fail(const char *message, size_t len);
TACTUS_IMPORT_(size) size_t tactus_host_size(void);
TACTUS_IMPORT_(part) int32_t tactus_host_part(const char *name, size_t name_len, char *to, size_t room);

enum tactus_result_ { TACTUS_EMPTY_, TACTUS_INPUT_, TACTUS_OUTPUT_ };

struct tactus_event {
    size_t max_body, input_len, output_len;
    uint8_t *input, *output;
    int edited;
    enum tactus_result_ result;
    void *strings; /* from tactus_get and tactus_part; each starts with a pointer to the one before */
};

static inline void *tactus_alloc_(size_t len) {
    void *memory = malloc(len ? len : 1);
    if (!memory) {
        tactus_host_fail("out of memory", sizeof "out of memory" - 1);
        __builtin_trap();
    }
    return memory;
}

static inline const uint8_t *tactus_input(tactus_event *e, size_t *len) {
    if (!e->input) {
        if (e->input_len == SIZE_MAX) e->input_len = tactus_host_size();
        e->input = (uint8_t *)tactus_alloc_(e->input_len);
        tactus_host_read(e->input);
    }
    if (len) *len = e->input_len;
    return e->input;
}

static inline uint8_t *tactus_output(tactus_event *e, size_t len) {
    uint8_t *output = len > e->max_body ? NULL : (uint8_t *)realloc(e->output, len ? len : 1);
    if (!output) return NULL;
    if (len > e->output_len) memset(output + e->output_len, 0, len - e->output_len);
    e->output = output;
    e->output_len = len;
    e->result = TACTUS_OUTPUT_;
    return output;
}

static inline uint8_t *tactus_edit(tactus_event *e, size_t *len) {
    tactus_input(e, len);
    e->edited = 1;
    e->result = TACTUS_INPUT_;
    return e->input;
}

static inline void tactus_forward(tactus_event *e) {
    e->result = TACTUS_INPUT_;
}

static inline char *tactus_fetch_(tactus_event *e, int32_t (*host)(const char *, size_t, char *, size_t),
                                  const char *key, size_t *len) {
    int32_t found = host(key, strlen(key), NULL, 0);
    if (len) *len = found < 0 ? 0 : (size_t)found;
    if (found < 0) return NULL;
    /* Two pointers' worth, so that the value is aligned for any number. */
    void **link = (void **)tactus_alloc_(2 * sizeof(void *) + (size_t)found + 1);
    char *value = (char *)(link + 2);
    host(key, strlen(key), value, (size_t)found);
    value[found] = 0;
    *link = e->strings;
    e->strings = link;
    return value;
}

static inline const char *tactus_get(tactus_event *e, const char *key) {
    return tactus_fetch_(e, tactus_host_get, key, NULL);
}

static inline const uint8_t *tactus_part(tactus_event *e, const char *name, size_t *len) {
    return (const uint8_t *)tactus_fetch_(e, tactus_host_part, name, len);
}

static inline void tactus_set(tactus_event *e, const char *key, const char *value) {
    (void)e;
    tactus_host_set(key, strlen(key), value, strlen(value));
}

static inline int tactus_fail(tactus_event *e, const char *message) {
    (void)e;
    tactus_host_fail(message, strlen(message));
    return 1;
}

/* The export that the worker calls. Weak, so that several files may include this header. */
int tactus_enter_(size_t input_len, size_t max_body);
__attribute__((weak, export_name("tactus_handle"))) int tactus_enter_(size_t input_len, size_t max_body) {
    tactus_event e = {max_body, input_len, 0, NULL, NULL, 0, TACTUS_EMPTY_, NULL};
    int status = tactus_handle(&e);
    if (status == 0 && e.result == TACTUS_OUTPUT_) tactus_host_write(e.output, e.output_len);
    if (status == 0 && e.result == TACTUS_INPUT_) {
        if (e.edited) tactus_host_write(e.input, e.input_len);
        else tactus_host_forward();
    }
    free(e.input);
    free(e.output);
    while (e.strings) {
        void *before = *(void **)e.strings;
        free(e.strings);
        e.strings = before;
    }
    return status;
}
#endif

#ifdef __cplusplus
}
#endif
#endif
