/* Usage: example WORKFLOW TEXT
 * Runs a workflow, publishes its output to the topic `outputs`, and reads it back from there. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tactus_client.h"

static void *need(void *result) {
    if (result) return result;
    fprintf(stderr, "%d: %s\n", tactus_error_status(), tactus_error());
    exit(1);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    tactus_sender *workflow = need(tactus_workflow(nullptr, argv[1], 0));
    tactus_sender *publisher = need(tactus_publisher(nullptr, "outputs", 0));
    tactus_subscriber *subscriber = need(tactus_subscribe(nullptr, "outputs", 0));

    uint8_t *bytes;
    size_t len = strlen(argv[2]);
    tactus_buffer *buffer = need(tactus_borrow(workflow, len, &bytes));
    memcpy(bytes, argv[2], len);
    tactus_message *output = need(tactus_send(buffer, len));

    const uint8_t *body = tactus_message_body(output, &len);
    buffer = need(tactus_borrow(publisher, len, &bytes));
    memcpy(bytes, body, len);
    tactus_buffer_set(buffer, "from", tactus_message_get(output, "workflow"));
    tactus_release(need(tactus_send(buffer, len)));
    tactus_release(output);

    tactus_message *event = need(tactus_next(subscriber, -1));
    body = tactus_message_body(event, &len);
    printf("event %llu from %s: %.*s\n", (unsigned long long)tactus_message_sequence(event),
           tactus_message_get(event, "from"), (int)len, (const char *)body);
    tactus_release(event);

    tactus_unsubscribe(subscriber);
    tactus_close(publisher);
    tactus_close(workflow);
}
