/* Runs on each frame that the interface receives. It takes the datagrams that are for one of the
 * node's classes, and leaves all else to the kernel. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

enum { FRAGMENT = 0x3fff, LONGEST = 1514 };

struct place {
    __be32 address;
    __u32 queue;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct place);
} place SEC(".maps");

/* By UDP port. */
struct {
    __uint(type, BPF_MAP_TYPE_XSKMAP);
    __uint(max_entries, 65536);
    __type(key, __u32);
    __type(value, __u32);
} sockets SEC(".maps");

SEC("xdp")
int tactus(struct xdp_md *frame) {
    void *start = (void *)(long)frame->data, *end = (void *)(long)frame->data_end;
    struct ethhdr *ethernet = start;
    struct iphdr *ip = (void *)(ethernet + 1);
    struct udphdr *udp = (void *)(ip + 1);
    if ((void *)(udp + 1) > end || start + LONGEST < end || ethernet->h_proto != bpf_htons(ETH_P_IP) ||
        ip->ihl != 5 || ip->protocol != IPPROTO_UDP || ip->frag_off & bpf_htons(FRAGMENT))
        return XDP_PASS;

    __u32 first = 0;
    struct place *ours = bpf_map_lookup_elem(&place, &first);
    if (!ours || ip->daddr != ours->address || frame->rx_queue_index != ours->queue) return XDP_PASS;
    return bpf_redirect_map(&sockets, bpf_ntohs(udp->dest), XDP_PASS);
}
