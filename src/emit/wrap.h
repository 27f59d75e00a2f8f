#ifndef TENON_EMIT_WRAP_H
#define TENON_EMIT_WRAP_H

#include "base/text.h"

const char *c_wrap_lines(Context *cx, const char *code); /* to 120 columns, wherever C allows a break */

#endif
