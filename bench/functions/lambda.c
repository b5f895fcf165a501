/* Adds 1 to byte 0, as a Lambda program: the least client of the Runtime API, on one connection. */
#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/uio.h>

#define INVOCATION "/2018-06-01/runtime/invocation/"

static int api;
static FILE *replies;
static char id[128];
static unsigned char *body;
static size_t len, room;

static void connect_to(const char *address) {
    char host[INET_ADDRSTRLEN];
    unsigned short port;
    if (!address || sscanf(address, "%15[^:]:%hu", host, &port) != 2) errx(1, "no Runtime API");
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(port)};
    inet_pton(AF_INET, host, &to.sin_addr);
    api = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(api, (struct sockaddr *)&to, sizeof to) != 0) err(1, "connect");
    setsockopt(api, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    replies = fdopen(api, "r");
}

/* Sends a request with so many bytes of `body`, and leaves the reply's there. */
static void ask(const char *method, const char *id_or_next, const char *suffix, size_t size) {
    char line[1024];
    int head = snprintf(line, sizeof line,
                        "%s " INVOCATION "%s%s HTTP/1.1\r\nhost: api\r\ncontent-length: %zu\r\n\r\n",
                        method, id_or_next, suffix, size);
    struct iovec parts[] = {{line, (size_t)head}, {body, size}};
    if (writev(api, parts, 2) != head + (ssize_t)size) err(1, "write");

    for (len = 0; strcmp(line, "\r\n") != 0;) {
        if (!fgets(line, sizeof line, replies)) exit(0);
        char name[64], value[sizeof id];
        if (sscanf(line, "%63[^:]: %127s", name, value) != 2) continue;
        if (strcasecmp(name, "content-length") == 0) len = strtoul(value, NULL, 10);
        if (strcasecmp(name, "lambda-runtime-aws-request-id") == 0) strcpy(id, value);
    }
    if (len > room && !(body = realloc(body, room = len))) err(1, "realloc");
    if (len > 0 && fread(body, 1, len, replies) != len) errx(1, "a reply broke off");
}

int main(void) {
    connect_to(getenv("AWS_LAMBDA_RUNTIME_API"));
    for (;;) {
        ask("GET", "next", "", 0);
        if (len > 0) body[0]++;
        ask("POST", id, "/response", len);
    }
}
