/* The parts of a description that give it parameters and an accelerator. For description.c. */
#ifndef TENON_TARGET_ACCELERATOR_H
#define TENON_TARGET_ACCELERATOR_H

#include "syntax/lexer.h"
#include "target/target.h"

/* A design's own file of parameters: a JSON object, or a C header with `#define`s and `typedef`s. */
typedef struct Configuration {
    const char *path;     /* NULL if there is none */
    Map values;           /* key -> its text */
    Design design;        /* until the description has a device to hold it */
    NameList assignments; /* "NAME=VALUE", from the target's name; they come before the file's values */
    bool is_used;
} Configuration;

bool configuration_read(Context *cx, const char *path, Configuration *configuration);

/* Takes ":NAME=VALUE,..." from the end of a target's name, if it is there. */
NameList assignments_take(Context *cx, const char **name);

/* An int64_t of a structure, which a description sets by name. If `least` is `most`, the name alone sets it. */
typedef struct Field {
    const char *name;
    size_t offset;
    int64_t least, most;
} Field;

void parse_field(Lexer *lexer, const char *owner, const Field *fields, int count, void *record);

/* Each parses the rest of the setting and returns true, or else adds the keys that it takes to `known`. */
bool parse_parameter_setting(Lexer *lexer, const char *key, Target *target, Configuration *configuration,
                             NameList *known);
bool parse_device_setting(Lexer *lexer, const char *key, Target *target, const Configuration *configuration,
                          NameList *known);

/* Checks the instruction or control against the target's device. Returns the form to keep, or NULL. */
const Instr *device_adopt(Context *cx, Target *target, const Instr *instr);
bool device_join(Context *cx, Target *target, const Target *other); /* puts its accelerator beside the target's CPU */
bool device_check_complete(Context *cx, const Target *target, Location location);

#endif
