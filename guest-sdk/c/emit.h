// What the task loops ask of emit.c. `sb_emit` itself is declared in shufflebox.h.

#ifndef SHUFFLEBOX_EMIT_H
#define SHUFFLEBOX_EMIT_H

#include "shufflebox.h"

// In a mapper of a stage that shuffles, turns on the job's combiner and partitioner.
void sb_start_shuffling(uint32_t reducers, uint64_t memory);

// Emits a pair that is encoded already. It bypasses the combining table and the partitioner.
void sb_emit_encoded(sb_slice key, sb_slice value);

// Hands the host every pair that is still buffered or in the combining table.
void sb_finish_emitting(void);

#endif
