/* Text and numbers for a page. None depends on the locale. */
#ifndef TENON_REPORT_HTML_H
#define TENON_REPORT_HTML_H

#include "base/text.h"

void html_begin(Text *page, const char *title); /* up to the body; the title is HTML */

const char *html_escape(Context *cx, const char *text);
const char *html_shortened(Context *cx, const char *text, size_t most_chars); /* escaped, and keeping its end */
const char *html_code(Context *cx, const char *code, bool is_c);              /* escaped and coloured: C or `.tn` */

const char *html_count(Context *cx, int64_t count);  /* 12,345 */
const char *html_tenths(Context *cx, double value);  /* 12,345.6 */
const char *html_bytes(Context *cx, int64_t bytes);  /* 768 B, 12.1 KiB */
const char *html_percent(Context *cx, double share); /* 45% */

#endif
