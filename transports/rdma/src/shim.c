/* What Rust cannot call by itself: rdma-core's inline functions and its structures. verbs.rs has the
 * other side. A function that returns an int gives 0 or a count, or else a negative errno. */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>

#include <rdma/rdma_cma.h>

/* A lost packet is sent again after 4.096 us * 2^ACK_TIMEOUT. */
enum { RESOLVE_MS = 1000, ACK_TIMEOUT = 15, RETRIES = 7, INLINE = 220, GREETING = 48 };

struct port {
    struct rdma_event_channel *events;
    struct rdma_cm_id *listener;
    struct ibv_pd *domain;
    struct ibv_comp_channel *bell;
    struct ibv_cq *completions;
    int descriptors[2];
    uint16_t number;
};

enum kind { OTHER, ROUTED, REQUESTED, ESTABLISHED, ENDED };

struct event {
    struct rdma_cm_id *id;
    struct sockaddr_storage from;
    uint8_t greeting[GREETING];
    uint8_t kind;
};

struct completion {
    uint64_t tag;
    uint32_t len;
    bool is_sound;
};

struct work {
    uint64_t tag, start, remote;
    uint32_t len, key, remote_key;
};

static int prompt(int descriptor) {
    fcntl(descriptor, F_SETFL, O_NONBLOCK);
    return descriptor;
}

int shim_open(struct port *port, struct sockaddr *address, int depth) {
    if (!(port->events = rdma_create_event_channel()) ||
        rdma_create_id(port->events, &port->listener, NULL, RDMA_PS_TCP) || rdma_bind_addr(port->listener, address))
        return -errno;
    struct ibv_context *device = port->listener->verbs;
    if (!device) return -ENODEV;
    if (!(port->domain = ibv_alloc_pd(device)) || !(port->bell = ibv_create_comp_channel(device)) ||
        !(port->completions = ibv_create_cq(device, depth, NULL, port->bell, 0)) || rdma_listen(port->listener, 64))
        return -errno;
    port->descriptors[0] = prompt(port->events->fd);
    port->descriptors[1] = prompt(port->bell->fd);
    port->number = ntohs(rdma_get_src_port(port->listener));
    return 0;
}

void shim_close(const struct port *port) {
    if (port->completions) ibv_destroy_cq(port->completions);
    if (port->bell) ibv_destroy_comp_channel(port->bell);
    if (port->domain) ibv_dealloc_pd(port->domain);
    if (port->listener) rdma_destroy_id(port->listener);
    if (port->events) rdma_destroy_event_channel(port->events);
}

struct ibv_mr *shim_register(const struct port *port, void *start, size_t len, bool is_remote, uint32_t *key) {
    int access = IBV_ACCESS_LOCAL_WRITE | (is_remote ? IBV_ACCESS_REMOTE_WRITE : 0);
    struct ibv_mr *region = ibv_reg_mr(port->domain, start, len, access);
    if (region) *key = is_remote ? region->rkey : region->lkey;
    return region;
}

struct rdma_cm_id *shim_dial(const struct port *port, struct sockaddr *from, struct sockaddr *to, uint8_t tos) {
    struct rdma_cm_id *id;
    if (rdma_create_id(port->events, &id, NULL, RDMA_PS_TCP)) return NULL;
    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos);
    if (!rdma_resolve_addr(id, from, to, RESOLVE_MS)) return id;
    rdma_destroy_id(id);
    return NULL;
}

/* Takes the next event, if there is one. It moves a dial from its address to its route by itself. */
bool shim_event(const struct port *port, struct event *out) {
    struct rdma_cm_event *event;
    if (rdma_get_cm_event(port->events, &event)) return false;
    *out = (struct event){.id = event->id, .from = event->id->route.addr.dst_storage};
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED: out->kind = rdma_resolve_route(event->id, RESOLVE_MS) ? ENDED : OTHER; break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED: out->kind = ROUTED; break;
    case RDMA_CM_EVENT_CONNECT_REQUEST: out->kind = REQUESTED; break;
    case RDMA_CM_EVENT_ESTABLISHED: out->kind = ESTABLISHED; break;
    default: out->kind = ENDED;
    }
    struct rdma_conn_param *said = &event->param.conn;
    if ((out->kind == REQUESTED || out->kind == ESTABLISHED) && said->private_data_len >= GREETING)
        memcpy(out->greeting, said->private_data, GREETING);
    rdma_ack_cm_event(event);
    return true;
}

/* Returns how many bytes may be sent inline. */
int shim_equip(const struct port *port, struct rdma_cm_id *id, uint32_t sends, uint32_t receives) {
    uint8_t timeout = ACK_TIMEOUT;
    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
    /* No call says how much a device takes inline. */
    for (int most = INLINE;; most /= 2) {
        struct ibv_qp_init_attr pair = {
            .send_cq = port->completions,
            .recv_cq = port->completions,
            .cap = {sends, receives, 1, 1, most},
            .qp_type = IBV_QPT_RC,
            .sq_sig_all = 1,
        };
        if (!rdma_create_qp(id, port->domain, &pair)) return most;
        if (!most) return -errno;
    }
}

int shim_greet(struct rdma_cm_id *id, const uint8_t *greeting, bool is_answer) {
    struct rdma_conn_param terms = {
        .private_data = greeting, .private_data_len = GREETING, .retry_count = RETRIES, .rnr_retry_count = RETRIES};
    return (is_answer ? rdma_accept : rdma_connect)(id, &terms) ? -errno : 0;
}

/* A request that was never accepted is refused by this. */
void shim_end(struct rdma_cm_id *id) {
    if (id->qp) {
        rdma_disconnect(id);
        rdma_destroy_qp(id);
    }
    rdma_destroy_id(id);
}

int shim_receive(struct rdma_cm_id *id, const struct work *work) {
    struct ibv_sge bytes = {work->start, work->len, work->key};
    struct ibv_recv_wr request = {.wr_id = work->tag, .sg_list = &bytes, .num_sge = 1}, *refused;
    return -ibv_post_recv(id->qp, &request, &refused);
}

/* With a remote address it is a write, and otherwise a message that wakes the peer. */
int shim_send(struct rdma_cm_id *id, const struct work *work, bool is_inline) {
    struct ibv_sge bytes = {work->start, work->len, work->key};
    struct ibv_send_wr *refused, request = {
        .wr_id = work->tag,
        .sg_list = &bytes,
        .num_sge = 1,
        .opcode = work->remote ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
        .send_flags = (work->remote ? 0 : IBV_SEND_SOLICITED) | (is_inline ? IBV_SEND_INLINE : 0),
        .wr.rdma = {work->remote, work->remote_key},
    };
    return -ibv_post_send(id->qp, &request, &refused);
}

int shim_poll(const struct port *port, struct completion *out, int most) {
    struct ibv_wc done[most];
    int count = ibv_poll_cq(port->completions, most, done);
    for (int i = 0; i < count; i++)
        out[i] = (struct completion){done[i].wr_id, done[i].byte_len, done[i].status == IBV_WC_SUCCESS};
    return count;
}

/* Has the bell ring once for the next message or failure, or with `for_all` for any completion. */
void shim_arm(const struct port *port, bool for_all) { ibv_req_notify_cq(port->completions, !for_all); }

void shim_hush(const struct port *port) {
    struct ibv_cq *queue;
    void *context;
    while (!ibv_get_cq_event(port->bell, &queue, &context)) ibv_ack_cq_events(queue, 1);
}
