#include "tune/database.h"

#include <sqlite3.h>

enum { FORMAT_VERSION = 1, APPLICATION_ID = 0x54656e6f /* "Teno" */, BUSY_MILLISECONDS = 30000 };

struct Database {
    Context *cx;
    const char *path;
    sqlite3 *handle;
    bool is_blank; /* a tuner was killed before it had made the tables */
};

#define NAMES "key, script, picks, cost"
#define COLUMNS "key TEXT NOT NULL, script TEXT NOT NULL, picks TEXT NOT NULL, cost REAL NOT NULL"

static bool check(const Database *database, int code)
{
    if (code == SQLITE_OK || code == SQLITE_DONE)
        return true;
    if (code == SQLITE_NOTADB)
        return cx_fail(database->cx, "%s is not a tuning database", database->path);
    if (code == SQLITE_CORRUPT || code == SQLITE_ERROR)
        return cx_fail(database->cx, "the tuning database %s is damaged (%s); restore it, or tune into a new one",
                       database->path, sqlite3_errmsg(database->handle));
    return cx_fail(database->cx, "cannot use the tuning database %s: %s", database->path,
                   sqlite3_errmsg(database->handle));
}

static bool execute(const Database *database, const char *sql)
{
    return check(database, sqlite3_exec(database->handle, sql, NULL, NULL, NULL));
}

static const char *column_text(Context *cx, sqlite3_stmt *statement, int column)
{
    const unsigned char *text = sqlite3_column_text(statement, column);
    return cx_format(cx, "%s", text ? (const char *)text : "");
}

/* The statement's parameters are the first fields of `given`. Its rows, if `found` is not NULL, are whole records. */
static bool query(const Database *database, const char *sql, Record given, RecordList *found)
{
    Context *cx = database->cx;
    sqlite3_stmt *statement = NULL;
    int code = sqlite3_prepare_v2(database->handle, sql, -1, &statement, NULL);
    const char *texts[] = {given.key, given.script, given.picks};
    for (int i = 0; code == SQLITE_OK && i < sqlite3_bind_parameter_count(statement); i++)
        code = i < COUNT_OF(texts) ? sqlite3_bind_text(statement, i + 1, texts[i], -1, SQLITE_STATIC)
                                   : sqlite3_bind_double(statement, i + 1, given.cost);
    while ((code == SQLITE_OK || code == SQLITE_ROW) && (code = sqlite3_step(statement)) == SQLITE_ROW && found)
        vec_push(cx, found,
                 (Record){column_text(cx, statement, 0), column_text(cx, statement, 1), column_text(cx, statement, 2),
                          sqlite3_column_double(statement, 3)});
    bool succeeded = check(database, code);
    sqlite3_finalize(statement);
    return succeeded;
}

static int64_t number_from(const Database *database, const char *expression)
{
    RecordList rows = {0};
    query(database, cx_format(database->cx, "SELECT '', '', '', (%s)", expression), (Record){0}, &rows);
    return rows.count ? (int64_t)rows.items[0].cost : 0;
}

static bool create_tables(const Database *database)
{
    return execute(database, cx_format(database->cx,
                                       "CREATE TABLE trials (" COLUMNS ", PRIMARY KEY (key, script));"
                                       "CREATE TABLE winners (" COLUMNS ", PRIMARY KEY (key));"
                                       "PRAGMA application_id = %d; PRAGMA user_version = %d;",
                                       APPLICATION_ID, FORMAT_VERSION));
}

static bool check_format(Database *database, bool to_write)
{
    Context *cx = database->cx;
    if (!execute(database, to_write ? "BEGIN IMMEDIATE" : "BEGIN"))
        return false;
    bool is_blank = number_from(database, "SELECT count(*) FROM sqlite_master") == 0 &&
                    number_from(database, "SELECT application_id FROM pragma_application_id") == 0 && !cx->failed;
    database->is_blank = is_blank && !to_write;
    if (database->is_blank)
        return execute(database, "COMMIT");
    if (is_blank)
        create_tables(database);
    int64_t version = number_from(database, "SELECT user_version FROM pragma_user_version");
    if (number_from(database, "SELECT application_id FROM pragma_application_id") != APPLICATION_ID)
        return cx_fail(cx, "%s is not a tuning database", database->path);
    if (version > FORMAT_VERSION)
        return cx_fail(cx, "%s has format version %lld, and this Tenon reads up to %d; use a newer one", database->path,
                       (long long)version, FORMAT_VERSION);
    if (to_write && number_from(database, "SELECT count(*) FROM pragma_quick_check WHERE quick_check != 'ok'"))
        return cx_fail(cx, "the tuning database %s is damaged; restore it, or tune into a new one", database->path);
    return !cx->failed && execute(database, "COMMIT");
}

static void close_handle(void *handle)
{
    sqlite3_close(handle);
}

Database *database_open(Context *cx, const char *path, bool to_write)
{
    Database *database = cx_make(cx, Database, .cx = cx, .path = path);
    /* The prefix keeps SQLite from reading a name such as ":memory:" as anything but a file. A reader may have to roll
     * back what a killed tuner left, so it too opens for writing where it can. */
    int code = sqlite3_open_v2(cx_format(cx, "%s%s", *path == '/' ? "" : "./", path), &database->handle,
                               SQLITE_OPEN_READWRITE | (to_write ? SQLITE_OPEN_CREATE : 0), NULL);
    if (code == SQLITE_CANTOPEN && !to_write)
        cx_fail(cx, "cannot open the tuning database %s; `tenon tune` makes one", path);
    if (check(database, code)) {
        sqlite3_busy_timeout(database->handle, BUSY_MILLISECONDS);
        /* It may be a stranger's, whose SQL is not to run. */
        sqlite3_db_config(database->handle, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
        sqlite3_db_config(database->handle, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    }
    if (cx->failed || !check_format(database, to_write)) {
        sqlite3_close(database->handle);
        return NULL;
    }
    cx_on_destroy(cx, close_handle, database->handle);
    return database;
}

bool database_begin(Database *database)
{
    return execute(database, "BEGIN IMMEDIATE");
}

bool database_commit(Database *database)
{
    if (!database->cx->failed && execute(database, "COMMIT"))
        return true;
    sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
    return false;
}

bool database_add_trial(Database *database, Record trial)
{
    return query(database, "INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?)", trial, NULL);
}

RecordList database_new_trials(Database *database, const char *key, int64_t *last_row)
{
    RecordList trials = {0};
    int64_t newest = number_from(database, "SELECT max(rowid) FROM trials");
    query(database,
          cx_format(database->cx,
                    "SELECT '', script, picks, cost FROM trials WHERE key = ? AND rowid > %lld AND rowid <= %lld",
                    (long long)*last_row, (long long)newest),
          (Record){.key = key}, &trials);
    vec_each (trial, trials)
        trial->key = key;
    *last_row = newest;
    return trials;
}

bool database_set_winner(Database *database, Record winner)
{
    return query(database, "INSERT OR REPLACE INTO winners VALUES (?, ?, ?, ?)", winner, NULL);
}

bool database_drop_winner(Database *database, const char *key)
{
    return query(database, "DELETE FROM winners WHERE key = ?", (Record){.key = key}, NULL);
}

RecordList database_winners(Database *database)
{
    RecordList winners = {0};
    if (!database->is_blank)
        query(database, "SELECT " NAMES " FROM winners", (Record){0}, &winners);
    return winners;
}

Record database_winner(Database *database, const char *key)
{
    RecordList winners = {0};
    query(database, "SELECT " NAMES " FROM winners WHERE key = ?", (Record){.key = key}, &winners);
    return winners.count ? winners.items[0] : (Record){0};
}

Map database_keys(Database *database)
{
    RecordList rows = {0};
    if (!database->is_blank)
        query(database, "SELECT key, '', '', 0 FROM (SELECT key FROM trials UNION SELECT key FROM winners)",
              (Record){0}, &rows);
    return scripts_by_key(database->cx, rows);
}

Map scripts_by_key(Context *cx, RecordList records)
{
    Map scripts = {0};
    vec_each (record, records)
        map_put_name(cx, &scripts, record->key, record->script);
    return scripts;
}
