/* Continues a text with the likeliest token at each step: generate PROMPT [TOKENS] */
#define _POSIX_C_SOURCE 199309L

#include "decoder.h"
#include "vocabulary.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LONGEST_PROMPT_BYTES = 1 << 14, USUAL_TOKENS = 64 };

static _Alignas(DECODER_WORKSPACE_ALIGN) uint8_t workspace[DECODER_WORKSPACE_SIZE];
static float logits[DECODER_OUTPUT0_ELEMENTS];

static int kind_of(unsigned char byte)
{
    return isspace(byte) ? ' ' : isdigit(byte) ? '0' : isalpha(byte) || byte > 127 ? 'a' : '.';
}

/* No token crosses the end of a word: a run of letters, of marks or of blanks, or one digit. A space goes with the
 * letters or marks after it, and an apostrophe with a contraction. */
static size_t word_length(const char *text)
{
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; i < sizeof contractions / sizeof *contractions; i++)
        if (!strncmp(text, contractions[i], strlen(contractions[i])))
            return strlen(contractions[i]);
    size_t length = text[0] == ' ' && text[1] && strchr("a.", kind_of(text[1]));
    int kind = kind_of(text[length++]);
    while (kind != '0' && text[length] && kind_of(text[length]) == kind)
        length++;
    return length - (kind == ' ' && length > 1 && text[length] && kind_of(text[length]) != '0');
}

/* Starts from a token for each byte, and applies the merges in their order. */
static int encode_word(const char *word, size_t length, int64_t *tokens)
{
    int count = 0;
    for (size_t i = 0; i < length; i++)
        if (byte_tokens[(unsigned char)word[i]] >= 0)
            tokens[count++] = byte_tokens[(unsigned char)word[i]];
    for (size_t rank = 0; rank < sizeof merges / sizeof *merges && count > 1; rank++)
        for (int i = 0; i + 1 < count; i++)
            if (tokens[i] == merges[rank][0] && tokens[i + 1] == merges[rank][1]) {
                tokens[i] = merges[rank][2];
                memmove(&tokens[i + 1], &tokens[i + 2], sizeof *tokens * (size_t)(--count - i - 1));
            }
    return count;
}

/* Reads tokens that start at `position`, and returns the likeliest next one; or -1 if the cache is full. */
static int64_t feed(const int64_t *tokens, int count, int position)
{
    for (int done = 0; done < count; done += DECODER_SIZE0_MAX) {
        int64_t positions[DECODER_SIZE0_MAX];
        int length = count - done < DECODER_SIZE0_MAX ? count - done : DECODER_SIZE0_MAX;
        for (int i = 0; i < length; i++)
            positions[i] = position + done + i;
        if (decoder_run(tokens + done, positions, logits, length, workspace) != 0)
            return -1;
    }
    int best = 0;
    for (int token = 1; token < DECODER_OUTPUT0_ELEMENTS; token++)
        if (logits[token] > logits[best])
            best = token;
    return best;
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int main(int argc, char **argv)
{
    static int64_t prompt[LONGEST_PROMPT_BYTES];
    int length = 0, wanted = argc > 2 ? atoi(argv[2]) : USUAL_TOKENS, made = 0;
    const char *text = argc > 1 && strlen(argv[1]) <= LONGEST_PROMPT_BYTES ? argv[1] : "";
    for (const char *word = text; *word; word += word_length(word))
        length += encode_word(word, word_length(word), prompt + length);
    if (!length || wanted < 1) {
        fprintf(stderr, "usage: generate PROMPT [TOKENS], with a prompt of 1 to %d bytes\n", LONGEST_PROMPT_BYTES);
        return 2;
    }

    decoder_reset(workspace);
    feed(prompt, 1, 0); /* brings the weights into memory, which is not to be timed */
    decoder_reset(workspace);
    double start = seconds();
    int64_t token = feed(prompt, length, 0);
    double read = seconds();
    fputs(text, stdout);
    for (; made < wanted && token >= 0 && token != END_TOKEN; made++) {
        fputs(token_texts[token], stdout);
        fflush(stdout);
        token = feed(&token, 1, length + made);
    }
    putchar('\n');
    if (token < 0) {
        fputs("the text is longer than the cache that the model was built with\n", stderr);
        return 1;
    }
    fprintf(stderr, "\nRead %d tokens at %.0f a second, and wrote %d at %.0f a second.\n", length,
            length / (read - start), made, made / (seconds() - read));
    return 0;
}
