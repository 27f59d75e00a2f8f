/* `build` with several files, or several of --entry: each is compiled by itself, and then they are joined. */
#include "cli.h"

#include <ctype.h>
#include <string.h>

static const OptionId scoped_options[] = {OPTION_DIM, OPTION_STATE, OPTION_CONST, OPTION_WITH};

/* A file's stem, or what --entry says, as a name in C. */
static const char *entry_name(const char *word, bool is_file)
{
    const char *slash = is_file ? strrchr(word, '/') : NULL, *start = slash ? slash + 1 : word;
    const char *dot = is_file ? strrchr(start, '.') : NULL;
    char *name = copy_start(start, dot && dot > start ? (size_t)(dot - start) : strlen(start));
    for (char *c = name; *c; c++)
        *c = isalnum((unsigned char)*c) ? *c : '_';
    return name;
}

/* The values that start with `ENTRY:` for this one, without that, and those that name no entry. */
static Words values_for(Words values, Words names, int entry)
{
    Words own = {allocate(values.count, sizeof(const char *)), 0};
    for (int i = 0; i < values.count; i++) {
        const char *value = values.items[i];
        size_t length = strcspn(value, ":");
        int named = -1;
        for (int k = 0; k < names.count && value[length]; k++)
            named = strlen(names.items[k]) == length && !strncmp(value, names.items[k], length) ? k : named;
        if (named < 0 || named == entry)
            own.items[own.count++] = named < 0 ? value : value + length + 1;
    }
    return own;
}

TnModel *compile_entries(const Invocation *invocation)
{
    bool are_files = invocation->files.count > 1;
    Words given = are_files ? invocation->files : invocation->values[OPTION_ENTRY];
    if (given.count < 2)
        return compile(invocation, TN_STAGE_LOWERED);
    if (are_files && !is_given(invocation, OPTION_NAME))
        fail(EXIT_USAGE, "unexpected argument `%s`; to build several files into one library, give it a --name",
             given.items[1]);
    if (are_files && is_given(invocation, OPTION_ENTRY))
        fail(EXIT_USAGE, "--entry chooses within one file, but there are %d", given.count);
    Words names = {allocate(given.count, sizeof(const char *)), given.count};
    for (int i = 0; i < given.count; i++)
        names.items[i] = entry_name(given.items[i], are_files);

    TnModel **models = allocate(given.count, sizeof(TnModel *)), *joined;
    for (int i = 0; i < given.count; i++) {
        Invocation own = *invocation;
        own.file = are_files ? given.items[i] : own.file;
        own.values[OPTION_ENTRY] = (Words){given.items + i, !are_files};
        own.values[OPTION_NAME] = (Words){names.items + i, !are_files};
        for (int k = 0; k < COUNT_OF(scoped_options); k++)
            own.values[scoped_options[k]] = values_for(invocation->values[scoped_options[k]], names, i);
        models[i] = compile(&own, TN_STAGE_LOWERED);
    }
    check(tn_join_models(models, given.count, option_text(invocation, OPTION_NAME, entry_name(invocation->file, true)),
                         &joined));
    return joined;
}
