package shufflebox

import (
	"fmt"
	"io"
	"time"

	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

// Task is the running task. An [Emitter] embeds it.
type Task struct {
	host    host.Host
	context context
	output  output
	// The task's own records, in a map task.
	feed *feed
	// The record or key that the job's code is working on, as an index into the latest batch, or host.NoItem.
	item int
	// The author's function that is running.
	function any
}

// Index returns the task's index among its stage's mappers or reducers, from 0.
func (t *Task) Index() int {
	return t.host.Index()
}

// Reducers returns how many reducers the stage has, which is 0 if it does not shuffle.
func (t *Task) Reducers() int {
	return t.context.Reducers
}

// Seed returns a seed for random numbers, from the job's seed, the stage and the task.
func (t *Task) Seed() uint64 {
	return t.context.Seed
}

// StartTime returns when the job started, in UTC.
func (t *Task) StartTime() time.Time {
	return time.Unix(0, t.host.StartTime()).UTC()
}

// Place returns where the mapper's current record came from. It is zero if there is none.
func (t *Task) Place() Place {
	if t.feed == nil {
		return Place{}
	}
	return t.feed.place()
}

// Count adds to one of the job's own counters.
func (t *Task) Count(name string, amount int64) {
	t.output.count(name, amount)
}

// To returns a named output, which is a subfolder of the job's output.
func (t *Task) To(output string) Destination {
	return Destination{task: t, output: output}
}

// Folder returns the name=value subfolder of the main output.
func (t *Task) Folder(name string, value any) Destination {
	return t.To("").Folder(name, value)
}

// Destination is a folder of the job's output.
type Destination struct {
	task   *Task
	output string
	// The names and values of its name=value folders, encoded as one key.
	folders string
}

// Folder returns the destination's name=value subfolder.
func (d Destination) Folder(name string, value any) Destination {
	d.folders += string(codec.AppendKey(nil, [2]any{name, value}))
	return d
}

// Emit writes a pair there. A nil key or value is left out.
func (d Destination) Emit(key, value any) {
	if key == nil {
		key = struct{}{}
	}
	d.task.output.emitTo(d.output, d.folders, key, value)
}

// SideFile opens the file that was given with `--file NAME=PATH`. For its records, see [SideRecords].
func (t *Task) SideFile(name string) (*io.SectionReader, error) {
	size, found := t.host.SideFileSize(validUTF8(name))
	if !found {
		return nil, fmt.Errorf("the job has no side file %q: give it with --file %[1]s=PATH", name)
	}
	return io.NewSectionReader(sideFile{t.host, name}, 0, size), nil
}

// sideFile is a side file as an io.ReaderAt.
type sideFile struct {
	host host.Host
	name string
}

func (f sideFile) ReadAt(into []byte, offset int64) (filled int, err error) {
	for filled < len(into) {
		read := f.host.ReadSideFile(f.name, offset+int64(filled), into[filled:])
		if read == 0 {
			return filled, io.EOF
		}
		filled += read
	}
	return filled, nil
}

// SideRecords opens a side file as records, which may be of any type that [Map] takes. If format is empty, that
// type sets the format.
func SideRecords[R any](task *Task, name, format string) (*Input[R], error) {
	if _, err := task.SideFile(name); err != nil {
		return nil, err
	}
	records := recordTypeOf[R]()
	input := records.dataset()
	if format != "" {
		input.format = format
	}
	read := task.host.OpenSideRecords(name, codec.AppendValue(nil, input.describe()))
	return &Input[R]{task: task, feed: &feed{read: read}, records: records}, nil
}
