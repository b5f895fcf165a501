/* A channel plugin: a shared library that exports one `tactus_adapter`.
 *
 * The node opens an *end* for each class, and calls it from that class's thread alone. No call may
 * block but `open` and `close`. A pointer is good only during the call that it is passed to, unless
 * it says otherwise here.
 *
 * A plugin moves either datagrams, on which the node runs its link protocol, or whole frames. */
#ifndef TACTUS_ADAPTER_H
#define TACTUS_ADAPTER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TACTUS_ADAPTER_VERSION 1

/* A frame whose head and payload are longer than this is large. A head has up to half as much. */
#define TACTUS_SMALL_FRAME 16384

typedef struct {
    uint8_t ip[16]; /* IPv4 is ::ffff:a.b.c.d */
    uint16_t port;  /* in the host's byte order */
} tactus_address;

typedef struct {
    const uint8_t *start;
    size_t len;
} tactus_bytes;

typedef struct {
    tactus_address peer;
    tactus_bytes bytes;
} tactus_datagram;

typedef struct {
    const char *const *settings; /* each "key=value", and then NULL */
    uint8_t secret[32];          /* the same on every node of the cluster */
    tactus_address address;      /* to listen on; replace a port of 0 with the one that you got */
    int descriptors[4];          /* all -1; set those that become readable when there is work */
    char error[512];             /* all 0; say here why `open` failed */
} tactus_opening;

/* A place for a large payload. It is good until its ticket has been given to `frame` or `release`. */
typedef struct {
    uint8_t *start;
    uint64_t ticket;
    /* Unless this is 0, the `capacity` bytes from `start` are worth registering with a device: they
     * will be offered again under the same number, until `forget`. */
    uint64_t region;
    size_t capacity;
} tactus_berth;

/* What an end may call during `poll`. */
typedef struct tactus_node tactus_node;
struct tactus_node {
    void (*datagram)(tactus_node *node, const tactus_datagram *datagram);

    /* A peer has proved that it has the secret; or it is gone, or never answered. Say that it is down
     * whenever frames may have been lost, and within 1.5 s of its falling silent. */
    void (*change)(tactus_node *node, const tactus_address *peer, bool is_up);
    /* With a berth's ticket, the payload is what has been written there. Otherwise give 0. */
    void (*frame)(tactus_node *node, const tactus_address *from, tactus_bytes head,
                  tactus_bytes payload, uint64_t ticket);
    tactus_berth (*berth)(tactus_node *node, tactus_bytes head, size_t len);
    void (*release)(tactus_node *node, uint64_t ticket);
};

struct tactus_adapter {
    uint32_t version;

    /* Returns the end, or NULL. */
    void *(*open)(tactus_opening *opening);
    /* Marks what is sent from now on. Returns 0, or an errno. */
    int (*set_qos)(void *end, uint8_t dscp, uint32_t priority);
    /* Does a bounded amount of work. Bit n of `readable` says that descriptor n has become so, and it
     * is not said again until more comes. Return true to be called again without a wait. */
    bool (*poll)(void *end, uint32_t readable, tactus_node *node);
    /* It must touch no berth or part afterwards. */
    void (*close)(void *end);

    /* Datagrams: sends some from the front and says how many, or 0 while there is no room. Count one
     * that cannot be sent as sent. Those of 1,200 bytes must get through, and none has over 1,452. */
    size_t (*send_datagrams)(void *end, const tactus_datagram *datagrams, size_t count);

    /* Frames, if the above is NULL. While a peer is up none may be lost or repeated, and small ones keep
     * their order. `connect` and `send_frame` dial if need be, and `poll` is called soon after them. */
    void (*connect)(void *end, const tactus_address *peer);
    /* The payload is the parts, end to end. A large frame has a ticket that is not 0, and the bytes of
     * its parts stay where they are until you `release` that. */
    void (*send_frame)(void *end, const tactus_address *peer, tactus_bytes head,
                       const tactus_bytes *parts, size_t count, uint64_t ticket);
    void (*forget)(void *end, uint64_t region);
};

extern const struct tactus_adapter tactus_adapter;

#endif
