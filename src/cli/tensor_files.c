/* Which file goes with which tensor. Those given as `name=X.npy` go by name; the others fill the rest, in order.
 * If there is just one other, and it is a `.npz`, it is for all the rest. */
#include "cli.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Names and paths may both hold "=", so this looks for the longest name that fits. */
static int named_tensor(Words names, const char *word)
{
    int found = -1;
    for (int i = 0; i < names.count; i++) {
        size_t length = strlen(names.items[i]);
        if (strncmp(word, names.items[i], length) == 0 && word[length] == '=' &&
            (found < 0 || length > strlen(names.items[found])))
            found = i;
    }
    return found;
}

/* "y=out.npy" is taken for a mistaken name; but "./y=out.npy", and a file or a first folder that exists, for paths. */
static void check_is_path(const Invocation *invocation, const char *role, Words names, const char *word)
{
    size_t length = strcspn(word, "=/");
    if (word[length] != '=' || access(copy_start(word, strcspn(word, "/")), F_OK) == 0)
        return;
    const char *name = copy_start(word, length);
    fail(EXIT_USAGE, "the model has no %s `%s`%s", role, name,
         tn_suggest(invocation->context, name, names.items, names.count));
}

static const char *role_of(OptionId option)
{
    return option == OPTION_OUTPUT ? "output" : "input";
}

static void fail_count(OptionId option, Words words, const TnTensor *const *declared, int count)
{
    fprintf(stderr, "tenon: %d file%s given with %s, but the model has %d %s%s%s", words.count,
            words.count == 1 ? " was" : "s were", options[option].name, count, role_of(option), count == 1 ? "" : "s",
            count ? ":\n" : "\n");
    for (int i = 0; i < count; i++)
        fprintf(stderr, "  %s: %s\n", tn_tensor_name(declared[i]), tn_tensor_type_text(declared[i]));
    finish(EXIT_REFUSED);
}

const char **assign_paths(const Invocation *invocation, OptionId option, const TnTensor *const *declared, int count)
{
    const char *role = role_of(option), **paths = allocate(count, sizeof *paths);
    Words words = invocation->values[option], names = {allocate(count, sizeof(const char *)), count};
    Words unnamed = {allocate(words.count, sizeof(const char *)), 0};
    for (int i = 0; i < count; i++)
        names.items[i] = tn_tensor_name(declared[i]);
    for (int i = 0; i < words.count; i++) {
        int tensor = named_tensor(names, words.items[i]);
        if (tensor < 0) {
            check_is_path(invocation, role, names, words.items[i]);
            unnamed.items[unnamed.count++] = words.items[i];
        } else if (paths[tensor]) {
            fail(EXIT_USAGE, "the %s `%s` is given twice", role, names.items[tensor]);
        } else {
            paths[tensor] = words.items[i] + strlen(names.items[tensor]) + 1;
        }
    }

    bool is_shared = unnamed.count == 1 && has_extension(unnamed.items[0], ".npz");
    bool may_be_fewer = is_shared || (option == OPTION_OUTPUT && !unnamed.count);
    if (words.count > count || (words.count < count && !may_be_fewer))
        fail_count(option, words, declared, count);
    for (int i = 0, next = 0; i < count && unnamed.count; i++)
        if (!paths[i])
            paths[i] = unnamed.items[is_shared ? 0 : next++];
    return paths;
}
