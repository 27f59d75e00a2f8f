/* SHA-256, for telling contents apart where a collision would run the wrong program or lose a file. */
#ifndef TENON_BASE_DIGEST_H
#define TENON_BASE_DIGEST_H

#include "base/context.h"

#include <nettle/sha2.h>

enum { DIGEST_DIGITS = 2 * SHA256_DIGEST_SIZE };

typedef struct sha256_ctx Digest;

Digest digest_start(void);
void digest_add_bytes(Digest *digest, const void *bytes, size_t size_bytes);
void digest_add_text(Digest *digest, const char *text);                     /* with its NUL */
void digest_add_file(Digest *digest, const char *path, int64_t most_bytes); /* nothing, unless it can be read */
const char *digest_text(Context *cx, Digest digest);                        /* in hexadecimal */

#endif
