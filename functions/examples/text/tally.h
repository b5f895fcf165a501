/* The function itself, which knows nothing of how it is called. */
#ifndef TALLY_H
#define TALLY_H

#include <stdbool.h>
#include <stddef.h>

enum { TALLY_REPLY_SIZE = 160 };

/* Answers an event: a pattern on the first line, and a text after it.
 * On success the reply is a line of JSON; on failure it says what is wrong. */
bool tally(const void *event, size_t len, char reply[static TALLY_REPLY_SIZE]);

#endif
