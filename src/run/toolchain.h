/* The user's C compiler, as CC and CFLAGS give it, applied to a model. For another machine it is the target's own,
 * and the variables are CROSS_CC and CROSS_CFLAGS. */
#ifndef TENON_RUN_TOOLCHAIN_H
#define TENON_RUN_TOOLCHAIN_H

#include "emit/model.h"
#include "run/cache.h"
#include "run/files.h"

typedef struct BuildOptions {
    LowerOptions lower;
    const char *name;    /* a C name; NULL: "model" */
    NameList link_paths; /* the user's own sources, objects and libraries */
    const char *runner;  /* the command that runs an image; NULL: the target's own way */
    NameList compiler;   /* its command; empty: the usual one */
    FirmwareOptions firmware;
    EntryList entries;
    bool skips_cache;   /* for a program that will not be wanted again */
    bool replays;       /* it is for the accelerator's CPU, to count that one's instructions: see run/system_clock.h */
    bool skips_opcodes; /* those that the CPU lacks, so that the rest can be counted: see run/stand_in.h */
} BuildOptions;

/* One compilation of one model. */
typedef struct Toolchain {
    Context *cx;
    const Target *target, *cpu; /* the same, unless it `replays` */
    const char *name;
    ModelFiles files;
    NameList command; /* the compiler and its flags */
    NameList link_paths;
    bool replays;
    bool simulates;    /* the model's C simulates the target's accelerator */
    bool has_counters; /* a simulator's will be linked */
    bool is_archived;  /* set it to leave the accelerator's runtime to the user's link */

    const Cache *cache;    /* if it is set, the objects of a built-in runtime are kept beside its entries */
    const char *folder;    /* the caller's, for everything that is written */
    NameList objects;      /* the model's, then those of the linked sources */
    NameList libraries;    /* the linked files that are no sources */
    NameList dependencies; /* the headers and libraries that were found on the way */
} Toolchain;

const char *build_name(const BuildOptions *options);
NameList toolchain_compiler(Context *cx, const Target *target);

/* The C sources and headers, by their names within a folder. */
OutputFileList toolchain_sources(Context *cx, const char *name, const ModelFiles *files);

/* Only the C, which needs no compiler. */
bool toolchain_emit(Context *cx, const Graph *graph, const BuildOptions *options, bool for_harness, ModelFiles *files);

/* Writes the model's C in memory, and finds the compiler. */
bool toolchain_begin(Context *cx, const Graph *graph, const BuildOptions *options, bool for_harness,
                     Toolchain *toolchain);

/* Gives the cache its key and places. With the `dependencies`, they differ whenever the result may. It runs nothing. */
void toolchain_describe(const Toolchain *toolchain, Cache *cache);

bool toolchain_compile(Toolchain *toolchain, const char *folder, bool position_independent);

/* After `toolchain_compile`. `extra` holds more sources and flags. */
bool toolchain_link(Toolchain *toolchain, const char *output, NameList extra);
bool toolchain_archive(Toolchain *toolchain, const char *output);

#endif
