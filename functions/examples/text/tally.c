#include "tally.h"

#include <ctype.h>
#include <math.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PATTERN = 256, MAX_COPIES = 1024 };

static bool refuse(char *reply, const char *why) {
    snprintf(reply, TALLY_REPLY_SIZE, "%s", why);
    return false;
}

/* How many copies of its operand regcomp makes for the bound that starts at `brace`. */
static double copies_for_bound(const char *brace) {
    char *end;
    double least = (double)strtoul(brace + 1, &end, 10);
    double most = *end == ',' ? (double)strtoul(end + 1, NULL, 10) : 0;
    return fmax(least, most) + 1;
}

/* The caller chooses the pattern, and libc trusts it: nested repeats take memory without bound,
 * and back-references can overflow the stack. Assuming that every repeat nests errs on the safe
 * side and needs no parser. */
static const char *objection_to(const char *pattern) {
    if (!*pattern) return "the pattern is empty";
    if (strlen(pattern) > MAX_PATTERN) return "the pattern is too long";

    double copies = 1;
    for (const char *c = pattern; *c; c++) {
        if (*c == '+') copies *= 2;
        if (*c == '{') copies *= copies_for_bound(c);
        if (*c == '\\' && c[1] && isdigit((unsigned char)*++c)) return "the pattern has a back-reference";
    }
    return copies > MAX_COPIES ? "the pattern has too many repeats" : NULL;
}

/* Counts as `grep -o` does: matches do not overlap, and empty ones do not count. */
static size_t matches_in_line(const regex_t *regex, const char *line) {
    size_t count = 0;
    regmatch_t match;
    for (int flags = 0; *line && regexec(regex, line, 1, &match, flags) == 0; flags = REG_NOTBOL) {
        line += match.rm_eo;
        if (match.rm_eo > match.rm_so) count++;
        else if (*line) line++;
    }
    return count;
}

static double series(size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += i % 2 == 0 ? pow((double)i, 2) : sqrt((double)i);
    return sum;
}

/* Ends the first line of `text` and returns the rest, or NULL if it was the last. */
static char *cut_line(char *text) {
    char *end = strchr(text, '\n');
    if (!end) return NULL;
    if (end > text && end[-1] == '\r') end[-1] = '\0';
    *end = '\0';
    return end + 1;
}

static bool tally_string(char *event, char *reply) {
    const char *pattern = event;
    char *rest = cut_line(event);
    if (!rest) return refuse(reply, "expected a pattern on the first line, and a text after it");

    const char *objection = objection_to(pattern);
    if (objection) return refuse(reply, objection);

    regex_t regex;
    int error = regcomp(&regex, pattern, REG_EXTENDED);
    if (error) {
        int prefix = snprintf(reply, TALLY_REPLY_SIZE, "the pattern is not valid: ");
        regerror(error, &regex, reply + prefix, TALLY_REPLY_SIZE - prefix);
        return false;
    }

    size_t count = 0;
    while (rest) {
        const char *line = rest;
        rest = cut_line(rest);
        count += matches_in_line(&regex, line);
    }
    regfree(&regex);

    snprintf(reply, TALLY_REPLY_SIZE, "{\"matches\":%zu,\"sum\":%.3f}\n", count, series(count));
    return true;
}

bool tally(const void *event, size_t len, char reply[static TALLY_REPLY_SIZE]) {
    if (len == 0) return refuse(reply, "the event is empty");
    if (memchr(event, '\0', len)) return refuse(reply, "the event is not text: it has a zero byte");

    /* regexec wants strings that end in a zero byte, so this copy cannot be avoided. */
    char *copy = malloc(len + 1);
    if (!copy) return refuse(reply, "out of memory");
    memcpy(copy, event, len);
    copy[len] = '\0';

    bool done = tally_string(copy, reply);
    free(copy);
    return done;
}
