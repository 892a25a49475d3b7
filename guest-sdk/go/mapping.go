package shufflebox

import (
	"slices"

	"shufflebox/internal/host"
)

// mapTask runs each of the stage's mappers on the task's records of its input.
func (s *Stage[K, V]) mapTask(task *Task) error {
	out := newEmitter[K, V](task)
	out.partition = s.partition
	if s.hasSecondarySort {
		out.ordered = orderedCodecOf[V]()
	}
	// A merge cannot be taken back, so while records may be skipped, only the host combines.
	if s.combine != nil && !task.context.Skipping {
		out.table = newCombiningTable(task, s.combine)
	}
	task.feed = &feed{read: task.host.ReadBatch}
	if err := s.runMappers(task.feed, out); err != nil {
		return err
	}
	task.item = host.NoItem
	if out.table != nil {
		out.drain()
	}
	return nil
}

func (s *Stage[K, V]) runMappers(feed *feed, out *Emitter[K, V]) error {
	run := func(m mapper[K, V]) error {
		out.function = m.function
		err := m.run(feed, out)
		if err == nil {
			out.item = host.NoItem
			feed.skipRest()
		}
		return err
	}
	if len(s.mappers) == 1 {
		// No batch is read before the mapper's set-up, so a trap there cannot be blamed on a record.
		return run(s.mappers[0])
	}
	// In a split, each input's records are contiguous. A mapper with no records still runs, for set-up and clean-up.
	for waiting := slices.Clone(s.mappers); len(waiting) > 0; {
		next := 0
		if feed.input = nil; feed.fill() {
			next = slices.IndexFunc(waiting, func(m mapper[K, V]) bool { return m.input == feed.source.Input })
		}
		m := waiting[next]
		waiting, feed.input = slices.Delete(waiting, next, next+1), &m.input
		if err := run(m); err != nil {
			return err
		}
	}
	return nil
}
