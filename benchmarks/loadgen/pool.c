#define _GNU_SOURCE
#include "pool.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_REPLY_BYTES = 4096,
    EVENTS_PER_POLL = 32, /* few enough that reading replies never holds up a planned send for long */
    DIAL_GAP_US = 100,    /* lets the server accept, so that its listen queue never overflows */
    SETTLE_US = 100000,
};

typedef struct {
    int socket;     /* -1 after a hang-up, until the connection is next needed */
    Record *record; /* NULL while free */
    size_t received;
    char reply[MAX_REPLY_BYTES + 1];
} Connection;

static struct {
    struct sockaddr_in address;
    const char *request;
    size_t request_bytes;
    int epoll, size, free_count;
    double origin_s;
    Connection all[MAX_CONNECTIONS];
    Connection *free[MAX_CONNECTIONS]; /* a stack: like most client pools, reuse the warmest */
} pool;

void fail(const char *reason) {
    fprintf(stderr, "loadgen: %s%s%s\n", reason, errno ? ": " : "", errno ? strerror(errno) : "");
    exit(1);
}

double elapsed_s(void) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    return (double)clock.tv_sec + 1e-9 * (double)clock.tv_nsec - pool.origin_s;
}

int pool_free(void) { return pool.free_count; }
int pool_busy(void) { return pool.size - pool.free_count; }

static void establish(Connection *connection) {
    const int on = 1;
    struct epoll_event readable = {.events = EPOLLIN, .data.ptr = connection};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        connect(fd, (const struct sockaddr *)&pool.address, sizeof pool.address) < 0 ||
        epoll_ctl(pool.epoll, EPOLL_CTL_ADD, fd, &readable) < 0)
        fail("cannot connect");
    connection->socket = fd;
}

static void release(Connection *connection) {
    connection->record = NULL;
    connection->received = 0;
    pool.free[pool.free_count++] = connection;
}

/* A request in flight keeps its status of 0, so it counts as unanswered. */
static void hang_up(Connection *connection) {
    close(connection->socket);
    connection->socket = -1;
    if (connection->record) release(connection);
}

double pool_open(int port, int connections, const char *request, size_t request_bytes) {
    pool.address.sin_family = AF_INET;
    pool.address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    pool.address.sin_port = htons((uint16_t)port);
    pool.request = request;
    pool.request_bytes = request_bytes;
    pool.size = connections;
    pool.epoll = epoll_create1(0);
    for (int i = 0; i < connections; i++) {
        establish(&pool.all[i]);
        release(&pool.all[i]);
        usleep(DIAL_GAP_US);
    }
    if (connections > 1) usleep(SETTLE_US);
    pool.origin_s = elapsed_s();
    return pool.origin_s;
}

void pool_send(Record *record) {
    Connection *connection = pool.free[--pool.free_count];
    if (connection->socket < 0) establish(connection);
    connection->record = record;
    record->sent_s = elapsed_s();
    ssize_t written = send(connection->socket, pool.request, pool.request_bytes, MSG_NOSIGNAL);
    if (written != (ssize_t)pool.request_bytes) hang_up(connection);
}

static bool is_whole(const char *reply, size_t received) {
    static const char LENGTH[] = "\r\ncontent-length:", BLANK_LINE[] = "\r\n\r\n";
    const char *head_end = strstr(reply, BLANK_LINE);
    if (!head_end) return false;
    const char *length = strcasestr(reply, LENGTH);
    errno = 0;
    if (!length || length >= head_end) fail("a reply has no Content-Length");
    size_t head_bytes = (size_t)(head_end - reply) + strlen(BLANK_LINE);
    return received >= head_bytes + strtoul(length + strlen(LENGTH), NULL, 10);
}

static void receive(Connection *connection) {
    size_t room = MAX_REPLY_BYTES - connection->received;
    errno = 0;
    if (room == 0) fail("a reply is larger than MAX_REPLY_BYTES");
    ssize_t count = recv(connection->socket, connection->reply + connection->received, room, 0);
    if (count <= 0 || !connection->record) {
        hang_up(connection);
        return;
    }
    connection->received += (size_t)count;
    connection->reply[connection->received] = '\0';
    if (!is_whole(connection->reply, connection->received)) return;
    connection->record->finished_s = elapsed_s();
    connection->record->status = atoi(connection->reply + strlen("HTTP/1.1 "));
    release(connection);
}

void pool_poll(int timeout_ms) {
    struct epoll_event events[EVENTS_PER_POLL];
    int count = epoll_wait(pool.epoll, events, EVENTS_PER_POLL, timeout_ms);
    for (int i = 0; i < count; i++) receive(events[i].data.ptr);
}
