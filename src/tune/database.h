/* Tuning records, in SQLite. Each write is committed before it is reported, so a kill loses nothing, and
 * several tuners can share a file. Functions that can fail return false or NULL, with an error that names the file. */
#ifndef TENON_TUNE_DATABASE_H
#define TENON_TUNE_DATABASE_H

#include "base/map.h"
#include "base/vec.h"

typedef struct Database Database;

/* A schedule that was tried. `key` is that of `compile_tuning_key`. */
typedef struct Record {
    const char *key, *script;
    const char *picks; /* the decisions that gave the script, as numbers between spaces */
    double cost;       /* in what the target measures; negative if the schedule failed */
} Record;
typedef Vec(Record) RecordList;

Database *database_open(Context *cx, const char *path, bool to_write); /* it closes with the context */

/* The writes between these happen together, or after an error not at all. Any other is committed by itself. */
bool database_begin(Database *database);
bool database_commit(Database *database);

bool database_add_trial(Database *database, Record trial);
RecordList database_new_trials(Database *database, const char *key, int64_t *last_row); /* since the last call */

bool database_set_winner(Database *database, Record winner);
bool database_drop_winner(Database *database, const char *key);
Record database_winner(Database *database, const char *key); /* its script is NULL if there is none */
RecordList database_winners(Database *database);
Map database_keys(Database *database); /* of the winners and the trials */

Map scripts_by_key(Context *cx, RecordList records);

#endif
