/* The HTTP requests to send, which are taken in turn, over and over. */
#pragma once

#include <stddef.h>
#include <stdio.h>

typedef struct {
    const char *start;
    size_t bytes;
} Request;

/* Reads whole requests, each with a Content-Length. Returns NULL, or what is wrong with them. */
const char *requests_read(FILE *input);
Request requests_next(void);
