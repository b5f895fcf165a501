/* Lets a program invoke workflows and use topics on its own host, through shared memory.
 * Link with -ltactus_client_c. A handle belongs to one thread, with all that it lends.
 *
 * A call that fails returns NULL or -1, and tactus_error() says why.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef TACTUS_CLIENT_H
#define TACTUS_CLIENT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tactus_sender tactus_sender;
typedef struct tactus_subscriber tactus_subscriber;
typedef struct tactus_buffer tactus_buffer;
typedef struct tactus_message tactus_message;

/* Why this thread's last call failed, and the HTTP status for that. */
const char *tactus_error(void);
int tactus_error_status(void);

/* With a NULL socket these find the node as the tactus command does. Each wait polls for spin_us
 * microseconds before it sleeps. */
tactus_sender *tactus_workflow(const char *socket, const char *name, uint32_t spin_us);
tactus_sender *tactus_publisher(const char *socket, const char *topic, uint32_t spin_us);
tactus_subscriber *tactus_subscribe(const char *socket, const char *topic, uint32_t spin_us);

/* What they have lent stays valid until it is released. */
void tactus_close(tactus_sender *sender);
void tactus_unsubscribe(tactus_subscriber *subscriber);

/* Borrows len bytes of shared memory, and points *bytes at them. They hold what was there before. */
tactus_buffer *tactus_borrow(tactus_sender *sender, size_t len, uint8_t **bytes);

/* Gives the event an attribute, such as content-type or key. */
int tactus_buffer_set(tactus_buffer *buffer, const char *key, const char *value);

/* Publishes the first len bytes, or runs the workflow on them and returns its output. The buffer is
 * gone afterwards, even if this fails. Release what it returns. */
tactus_message *tactus_send(tactus_buffer *buffer, size_t len);

/* Gives a buffer back unsent. */
void tactus_discard(tactus_buffer *buffer);

/* The next event. It waits for ever if timeout_ms is negative, and else fails with the status 408. */
tactus_message *tactus_next(tactus_subscriber *subscriber, int timeout_ms);

/* These point into shared memory, until the message is released. */
const uint8_t *tactus_message_body(const tactus_message *message, size_t *len);
const char *tactus_message_get(const tactus_message *message, const char *key);

/* Its number in its topic. A gap shows how many events the subscriber has lost. */
uint64_t tactus_message_sequence(const tactus_message *message);

void tactus_release(tactus_message *message);

#ifdef __cplusplus
}
#endif

#endif
