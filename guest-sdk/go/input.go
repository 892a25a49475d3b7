package shufflebox

import (
	"fmt"
	"iter"

	"shufflebox/internal/host"
)

// Input is the records of a map task or of a side file. They can be read only once, and may be kept.
type Input[R any] struct {
	task    *Task
	feed    *feed
	records recordType[R]

	// The batch that decode is for.
	batch  *host.Batch
	decode func(index int) (R, error)
	// The latest record, if the records are raw files.
	file *rawFile
}

// Each calls f with each record. It stops at the first error, and returns it.
//
// With `--skip-bad-records`, an error in a mapper's input skips the record instead. That undoes what f has emitted and
// counted for it, but not changes to other variables.
func (in *Input[R]) Each(f func(record R) error) error {
	task, maySkip := in.task, in.maySkip()
	for in.advance() {
		if maySkip {
			task.output.begin()
		}
		record, err := in.decode(in.feed.next - 1)
		if err == nil {
			err = f(record)
		}
		switch {
		case err == nil && maySkip:
			task.output.commit()
		case err != nil && maySkip:
			task.output.rollBack()
			task.host.Skip(*task.problemFrom(err))
		case err != nil:
			return in.located(err)
		}
	}
	return nil
}

// All returns the records, for a range loop. An error that the task returns from within the loop is blamed on the
// current record. Skipping that record means running the whole task again.
func (in *Input[R]) All() iter.Seq[R] {
	return func(yield func(R) bool) {
		for in.advance() {
			record, err := in.decode(in.feed.next - 1)
			switch {
			case err != nil && in.maySkip():
				in.task.host.Skip(*in.task.problemFrom(err))
			case err != nil:
				panic(in.located(err))
			case !yield(record):
				return
			}
		}
	}
}

// Place returns where the current record came from. It is zero if there is none.
func (in *Input[R]) Place() Place {
	return in.feed.place()
}

// isTaskInput reports whether this is the task's input, not a side file. The host can name and skip only those records.
func (in *Input[R]) isTaskInput() bool {
	return in.feed == in.task.feed
}

func (in *Input[R]) maySkip() bool {
	return in.task.context.Skipping && in.isTaskInput() && in.records.kind != kindChunks
}

// located adds the current record's place to an error from a raw file or a side file. The host does so for others.
func (in *Input[R]) located(err error) error {
	if in.isTaskInput() && in.file == nil {
		return err
	}
	place := in.Place()
	if in.file != nil {
		return fmt.Errorf("%s: %w", place.File, err)
	}
	return fmt.Errorf("side file %s:%d: %w", place.File, place.Offset, err)
}

// advance makes the next record the current one, and reports whether there is one.
func (in *Input[R]) advance() bool {
	feed := in.feed
	if in.file != nil || in.batch == nil || in.batch != feed.batch || feed.next == len(in.batch.Offsets) {
		if !in.fill() {
			return false
		}
	}
	if in.isTaskInput() && in.file == nil {
		in.task.item = feed.next
	}
	feed.next++
	return true
}

// fill passes over the rest of a raw file, or reads the next batch.
func (in *Input[R]) fill() bool {
	feed := in.feed
	if in.isTaskInput() {
		in.task.item = host.NoItem
	}
	for in.file != nil && in.file.nextPiece() {
	}
	if feed.rawPlace = nil; !feed.fill() {
		return false
	}
	if feed.source.Kind != in.records.kind {
		panic(fmt.Errorf("%s is read as %s, and the job takes %s: check its format",
			feed.source.File, kindNames[feed.source.Kind], kindNames[in.records.kind]))
	}
	in.batch = feed.batch
	if in.records.kind == kindChunks {
		in.file = &rawFile{feed: feed, rest: in.batch.Values.At(feed.next)}
		feed.rawPlace = &Place{Input: feed.source.Input, File: feed.source.File, Folders: feed.source.Folders}
		in.decode = func(int) (R, error) { return any(in.file).(R), nil }
	} else {
		in.decode = in.records.decoder(in.batch)
	}
	return true
}
