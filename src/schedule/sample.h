/* Numbers that a schedule leaves open: `f = sample_categorical([4, 8, 16])`. A later step that names one gets its
 * value, so the trace holds only ordinary steps. */
#ifndef TENON_SCHEDULE_SAMPLE_H
#define TENON_SCHEDULE_SAMPLE_H

#include "schedule/schedule.h"

/* The position of one of these numbers. What is learnt of one serves those of about its size. */
int sample_choose(Context *cx, Decisions *decisions, const char *kind, const int64_t *values, int count);

NameList sample_step_names(void);
bool sample_apply(Schedule *schedule, const Command *step);
const Command *sample_fill_in(const Schedule *schedule, const Command *step);

#endif
