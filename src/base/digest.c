#include "base/digest.h"

#include "base/file.h"

#include <nettle/base16.h>
#include <stdio.h>
#include <string.h>

Digest digest_start(void)
{
    Digest digest;
    sha256_init(&digest);
    return digest;
}

void digest_add_bytes(Digest *digest, const void *bytes, size_t size_bytes)
{
    if (size_bytes)
        sha256_update(digest, size_bytes, bytes);
}

void digest_add_text(Digest *digest, const char *text)
{
    digest_add_bytes(digest, text, strlen(text) + 1);
}

void digest_add_file(Digest *digest, const char *path, int64_t most_bytes)
{
    FILE *file = file_size(path) > 0 ? fopen(path, "rb") : NULL;
    if (!file)
        return;
    char block[1 << 15];
    for (size_t count = sizeof block; count == sizeof block; most_bytes -= (int64_t)count) {
        count = fread(block, 1, most_bytes < (int64_t)sizeof block ? (size_t)most_bytes : sizeof block, file);
        digest_add_bytes(digest, block, count);
    }
    (void)fclose(file);
}

const char *digest_text(Context *cx, Digest digest)
{
    uint8_t bytes[SHA256_DIGEST_SIZE];
    sha256_digest(&digest, sizeof bytes, bytes);
    char *text = cx_alloc(cx, DIGEST_DIGITS + 1);
    base16_encode_update(text, sizeof bytes, bytes);
    return text;
}
