/* What Rust cannot call by itself: DPDK's inline functions, and its structures, whose layout changes
 * with each release. device.rs has the other side. */
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>

enum { BUFFERS = 8191, DESCRIPTORS = 1024 };

struct device {
    struct rte_mempool *pool;
    uint16_t port;
    uint8_t mac[6];
};

struct span {
    uint8_t *start;
    size_t len;
};

/* Starts the first port with one queue each way. Returns 0, or an errno. */
int shim_start(struct device *device) {
    uint16_t port = rte_eth_find_next(0), received = DESCRIPTORS, sent = DESCRIPTORS;
    if (port >= RTE_MAX_ETHPORTS) return ENODEV;
    int socket = rte_eth_dev_socket_id(port);
    /* The threads that use the pool are not DPDK's, and so can have no cache. */
    device->pool = rte_pktmbuf_pool_create("tactus", BUFFERS, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, socket);
    if (!device->pool) return rte_errno;
    device->port = port;

    struct rte_eth_conf plain = {0};
    struct rte_ether_addr mac;
    int failure;
    if ((failure = rte_eth_dev_configure(port, 1, 1, &plain)) ||
        (failure = rte_eth_dev_adjust_nb_rx_tx_desc(port, &received, &sent)) ||
        (failure = rte_eth_rx_queue_setup(port, 0, received, socket, NULL, device->pool)) ||
        (failure = rte_eth_tx_queue_setup(port, 0, sent, socket, NULL)) ||
        (failure = rte_eth_dev_start(port)) || (failure = rte_eth_macaddr_get(port, &mac)))
        return -failure;
    memcpy(device->mac, mac.addr_bytes, sizeof device->mac);
    return 0;
}

int shim_errno(void) { return rte_errno; }

uint16_t shim_receive(const struct device *device, struct rte_mbuf **buffers, struct span *spans, uint16_t most) {
    uint16_t count = rte_eth_rx_burst(device->port, 0, buffers, most);
    for (uint16_t i = 0; i < count; i++)
        spans[i] = (struct span){rte_pktmbuf_mtod(buffers[i], uint8_t *), rte_pktmbuf_data_len(buffers[i])};
    return count;
}

/* Gets all that are asked for, or none. */
bool shim_allocate(const struct device *device, struct rte_mbuf **buffers, struct span *spans, uint16_t count) {
    if (rte_pktmbuf_alloc_bulk(device->pool, buffers, count)) return false;
    for (uint16_t i = 0; i < count; i++)
        spans[i] = (struct span){rte_pktmbuf_mtod(buffers[i], uint8_t *), rte_pktmbuf_tailroom(buffers[i])};
    return true;
}

/* Says how many went, and frees the rest. */
uint16_t shim_send(const struct device *device, struct rte_mbuf **buffers, const struct span *spans, uint16_t count) {
    for (uint16_t i = 0; i < count; i++) rte_pktmbuf_append(buffers[i], spans[i].len);
    uint16_t sent = rte_eth_tx_burst(device->port, 0, buffers, count);
    rte_pktmbuf_free_bulk(buffers + sent, count - sent);
    return sent;
}
