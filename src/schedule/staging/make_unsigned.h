/* How a signed byte is read as an unsigned one. */
#ifndef TENON_SCHEDULE_STAGING_MAKE_UNSIGNED_H
#define TENON_SCHEDULE_STAGING_MAKE_UNSIGNED_H

#include "ir/expr.h"

enum { UNSIGNED_OFFSET = 128 };
const Expr *expr_as_unsigned(Context *cx, const Expr *byte); /* an i8 plus that offset, as a u8 */

#endif
