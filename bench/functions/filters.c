/* A handler of about 100 kB, as a DLF and as WASM. It finds which of a bank of filters responds
 * most to the body, names it in an attribute, and adds 1 to byte 0.
 *
 * The size is all code, and every call runs all of it, so a first call has to load every page.
 * Each filter is unrolled around its own weights, as a model compiled to C would be. */
#include <tactus.h>

enum { TAPS = 32 };

/* Scattered, so that the compiler can merge no two filters. */
#define WEIGHT(id, tap) ((int32_t)((id * 31u + tap) * (id + tap * 17u) * 2654435761u >> 20) - 2048)
#define TAP(id, tap) WEIGHT(id, (tap)) * x[tap]
#define TAPS_4(id, at) TAP(id, at) + TAP(id, at + 1) + TAP(id, at + 2) + TAP(id, at + 3)
#define TAPS_16(id, at) TAPS_4(id, at) + TAPS_4(id, at + 4) + TAPS_4(id, at + 8) + TAPS_4(id, at + 12)

#define DEFINE(id) \
    static int32_t filter_##id(const uint8_t *x) { return TAPS_16(id, 0) + TAPS_16(id, 16); }
#define LIST(id) {#id, filter_##id},

#define TEN(f, p) f(p##0) f(p##1) f(p##2) f(p##3) f(p##4) f(p##5) f(p##6) f(p##7) f(p##8) f(p##9)
#define FIFTY(f, p) TEN(f, p##0) TEN(f, p##1) TEN(f, p##2) TEN(f, p##3) TEN(f, p##4)
/* WASM is denser than machine code, so the same size takes more filters. */
#ifdef __wasm__
#define BANK(f) FIFTY(f, 1) FIFTY(f, 2) FIFTY(f, 3) FIFTY(f, 4) FIFTY(f, 5) FIFTY(f, 6)
#else
#define BANK(f) FIFTY(f, 1) FIFTY(f, 2) FIFTY(f, 3) FIFTY(f, 4)
#endif

BANK(DEFINE)

static const struct filter {
    char name[4];
    int32_t (*respond)(const uint8_t *);
} bank[] = {BANK(LIST)};

int tactus_handle(tactus_event *e) {
    size_t len;
    uint8_t *body = tactus_edit(e, &len);
    if (len < TAPS) return tactus_fail(e, "the body is shorter than a filter");

    size_t best = 0;
    int32_t most = INT32_MIN;
    for (size_t i = 0; i < sizeof bank / sizeof *bank; i++) {
        int32_t response = bank[i].respond(body);
        if (response > most) {
            most = response;
            best = i;
        }
    }
    tactus_set(e, "filter", bank[best].name);
    body[0]++;
    return 0;
}
