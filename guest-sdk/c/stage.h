// The job's chain of stages: which one a task runs, and how they are described to the host.

#ifndef SHUFFLEBOX_STAGE_H
#define SHUFFLEBOX_STAGE_H

#include "shufflebox.h"

extern const sb_job *sb_selected_stage;

// The stage that this task belongs to. In a job of one stage it is a constant, so the job's functions can be inlined.
static inline const sb_job *sb_stage(void) { return sb_main.then ? sb_selected_stage : &sb_main; }

// Makes the stage with this index the one that `sb_stage` gives.
void sb_select_stage(size_t index);

#endif
