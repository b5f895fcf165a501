/* The smallest useful plugin: datagrams on an ordinary socket.
 *
 *   cc -shared -fPIC -Iinclude example.c -o libtactus_example.so
 */
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <tactus_adapter.h>

static struct sockaddr_in6 for_kernel(tactus_address address) {
    struct sockaddr_in6 place = {.sin6_family = AF_INET6, .sin6_port = htons(address.port)};
    memcpy(&place.sin6_addr, address.ip, sizeof address.ip);
    return place;
}

static tactus_address for_node(struct sockaddr_in6 place) {
    tactus_address address = {.port = ntohs(place.sin6_port)};
    memcpy(address.ip, &place.sin6_addr, sizeof address.ip);
    return address;
}

static void *open_end(tactus_opening *opening) {
    struct sockaddr_in6 place = for_kernel(opening->address);
    socklen_t len = sizeof place;
    int descriptor = socket(AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), *end;
    if (bind(descriptor, (void *)&place, len) || getsockname(descriptor, (void *)&place, &len) ||
        !(end = malloc(sizeof *end))) {
        snprintf(opening->error, sizeof opening->error, "%s", strerror(errno));
        close(descriptor);
        return NULL;
    }
    opening->address = for_node(place);
    opening->descriptors[0] = *end = descriptor;
    return end;
}

static int set_qos(void *end, uint8_t dscp, uint32_t priority) {
    (void)priority;
    int tos = dscp << 2;
    return setsockopt(*(int *)end, IPPROTO_IP, IP_TOS, &tos, sizeof tos) ? errno : 0;
}

static bool poll_end(void *end, uint32_t readable, tactus_node *node) {
    (void)readable;
    for (int turn = 0; turn < 32; turn++) {
        uint8_t bytes[2048];
        struct sockaddr_in6 from;
        socklen_t from_len = sizeof from;
        ssize_t len = recvfrom(*(int *)end, bytes, sizeof bytes, 0, (void *)&from, &from_len);
        if (len < 0) return false;
        node->datagram(node, &(tactus_datagram){for_node(from), {bytes, len}});
    }
    return true;
}

static size_t send_datagrams(void *end, const tactus_datagram *datagrams, size_t count) {
    for (size_t i = 0; i < count; i++) {
        struct sockaddr_in6 to = for_kernel(datagrams[i].peer);
        tactus_bytes bytes = datagrams[i].bytes;
        if (sendto(*(int *)end, bytes.start, bytes.len, 0, (void *)&to, sizeof to) < 0 && errno == EAGAIN) return i;
    }
    return count;
}

static void close_end(void *end) {
    close(*(int *)end);
    free(end);
}

const struct tactus_adapter tactus_adapter = {
    .version = TACTUS_ADAPTER_VERSION,
    .open = open_end,
    .set_qos = set_qos,
    .poll = poll_end,
    .close = close_end,
    .send_datagrams = send_datagrams,
};
