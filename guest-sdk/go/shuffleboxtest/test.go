// Package shuffleboxtest runs a job natively and in memory, for `go test`.
//
//	output, err := shuffleboxtest.New(job).File("a.txt", "to be or not to be").Run()
//
// Each file gets a map task of its own. Keys are encoded, sorted and combined as on a cluster, but they all go to the
// first reducer unless the stage has its own partitioner. Filters are not applied, and rows are not converted to
// their columns' types.
package shuffleboxtest

import (
	"fmt"
	"time"

	"shufflebox"
	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

// Test is a job with its inputs and settings. Its methods change it and return it.
type Test struct {
	job       func(shufflebox.Params) (shufflebox.Job, error)
	params    shufflebox.Params
	input     string
	files     []file
	sideFiles map[string]file
	reducers  int
	maySkip   int
	startTime time.Time
}

// Output is what a job wrote, as lines in the `text` format.
type Output struct {
	// Lines are those of the main output, in the order of its part files.
	Lines []string
	// Folders has the lines of named outputs and name=value folders, by paths such as "blocked/day=mon".
	Folders map[string][]string
	// Counters are the job's own.
	Counters map[string]int64
	// Skipped has the place and the error of each skipped record.
	Skipped []string
}

// New returns a test of the function that is given to shufflebox.Main.
func New(job func(shufflebox.Params) (shufflebox.Job, error)) *Test {
	return &Test{
		job: job, params: shufflebox.Params{}, input: "main", sideFiles: map[string]file{}, reducers: 1,
		startTime: time.Unix(0, 0),
	}
}

// Param is `--param`.
func (t *Test) Param(name, value string) *Test {
	t.params[name] = value
	return t
}

// Input sets the named input that files added after it belong to. The default is "main".
func (t *Test) Input(name string) *Test {
	t.input = name
	return t
}

// File adds a file in the format lines, key-value or raw, whichever the job reads.
func (t *Test) File(path, content string) *Test {
	t.files = append(t.files, file{input: t.input, path: path, content: content})
	return t
}

// Rows adds a table. Each row is a struct or a map[string]any.
func (t *Test) Rows(path string, rows ...any) *Test {
	t.files = append(t.files, tableOf(t.input, path, rows))
	return t
}

// Pairs adds a file in the format pairs. The arguments are keys and values in turn.
func (t *Test) Pairs(path string, keysAndValues ...any) *Test {
	if len(keysAndValues)%2 != 0 {
		panic(fmt.Errorf("the last key of %s has no value", path))
	}
	pairs := file{input: t.input, path: path, kind: "pairs"}
	for i := 0; i < len(keysAndValues); i += 2 {
		key, value := codec.AppendKey(nil, keysAndValues[i]), codec.AppendValue(nil, keysAndValues[i+1])
		pairs.records = append(pairs.records, record{key: string(key), value: string(value), offset: uint64(i / 2)})
	}
	t.files = append(t.files, pairs)
	return t
}

// SideFile is `--file`, for a file that the job reads as bytes, or as records in a format of [Test.File].
func (t *Test) SideFile(name, content string) *Test {
	t.sideFiles[name] = file{path: name, content: content}
	return t
}

// SideRows is `--file`, for a table.
func (t *Test) SideRows(name string, rows ...any) *Test {
	t.sideFiles[name] = tableOf("", name, rows)
	return t
}

// Reducers is `--reducers`. The default is 1.
func (t *Test) Reducers(count int) *Test {
	t.reducers = count
	return t
}

// SkipBadRecords is `--skip-bad-records`.
func (t *Test) SkipBadRecords(most int) *Test {
	t.maySkip = most
	return t
}

// StartTime is `--start-time`. The default is the start of 1970. It does not change time.Now.
func (t *Test) StartTime(start time.Time) *Test {
	t.startTime = start
	return t
}

// Run runs the job. An error has the place or the key at fault, the message and the stack.
func (t *Test) Run() (*Output, error) {
	encoded, problem := host.NewGuest(t.job, nil).Describe(string(codec.AppendValue(nil, t.params)))
	if problem != nil {
		return nil, failure("", problem)
	}
	description, err := codec.DecodeValue[description](string(encoded))
	if err != nil {
		return nil, err
	}
	e := engine{t, description, Output{Folders: map[string][]string{}, Counters: map[string]int64{}}}
	if err := e.run(); err != nil {
		return nil, err
	}
	return &e.output, nil
}
