/* The test function of TEMPOS. An event is a pattern, a line break and a text. The function counts
 * the matches, and for each i below that count adds i squared if i is even, or its square root. */
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { ANSWER_ROOM = 64 };

/* Writes the count and the whole part of the sum, and returns their length: 0 with no pattern. */
static size_t tempos(const unsigned char *event, size_t len, char answer[ANSWER_ROOM]) {
    const unsigned char *end = event + len, *text = memchr(event, '\n', len);
    if (!text || text == event) return 0;
    size_t width = (size_t)(text++ - event), count = 0;
    for (; (size_t)(end - text) >= width; text++) {
        count += *text == *event && memcmp(text, event, width) == 0;
    }
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += i % 2 ? sqrt((double)i) : (double)i * (double)i;
    return (size_t)snprintf(answer, ANSWER_ROOM, "%zu %llu", count, (unsigned long long)sum);
}
