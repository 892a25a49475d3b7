package shuffleboxtest

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

// attempt is the host.Host of one run of a task. It keeps what the task writes, which counts only if it succeeds.
type attempt struct {
	test  *Test
	index int
	// A map task's input.
	input fileReader
	// The pairs that a reduce task has yet to read, and its latest batch.
	sorted []record
	groups *host.Groups

	pairs    []record
	folders  map[string][]string
	counters map[string]int64
	skipped  []string
}

func newAttempt(test *Test, index int) *attempt {
	return &attempt{test: test, index: index, folders: map[string][]string{}, counters: map[string]int64{}}
}

func (a *attempt) ReadBatch() *host.Batch {
	return a.input.read()
}

func (a *attempt) ReadGroups() *host.Groups {
	count := min(batchSize, len(a.sorted))
	if count == 0 {
		return nil
	}
	a.groups = groupsOf(a.sorted[:count])
	a.groups.Unfinished = count < len(a.sorted) && a.sorted[count].key == a.sorted[count-1].key
	a.sorted = a.sorted[count:]
	return a.groups
}

func (a *attempt) Emit(pairs *host.Pairs) {
	for i := range pairs.Keys.Len() {
		pair := record{key: strings.Clone(pairs.Keys.At(i)), value: strings.Clone(pairs.Values.At(i))}
		if pairs.Orders.Len() > 0 {
			pair.order = strings.Clone(pairs.Orders.At(i))
		}
		if len(pairs.Partitions) > 0 {
			pair.partition = int(pairs.Partitions[i])
		}
		a.pairs = append(a.pairs, pair)
	}
}

func (a *attempt) EmitTo(output string, pairs *host.Pairs) {
	for i := range pairs.Keys.Len() {
		folder := output
		for nameAndValue := range slices.Chunk(keyFields(pairs.Folders.At(i)), 2) {
			folder = path.Join(folder, strings.Join(nameAndValue, "="))
		}
		a.folders[folder] = append(a.folders[folder], strings.Clone(line(pairs.Keys.At(i), pairs.Values.At(i))))
	}
}

func (a *attempt) Combined(inputs, outputs uint64) {}

func (a *attempt) Count(name string, amount int64) {
	a.counters[name] += amount
}

func (a *attempt) Skip(problem host.Problem) {
	a.skipped = append(a.skipped, a.place(problem.Item)+": "+problem.Message)
}

func (a *attempt) SideFileSize(name string) (int64, bool) {
	file, found := a.test.sideFiles[name]
	return int64(len(file.content)), found
}

func (a *attempt) ReadSideFile(name string, offset int64, into []byte) int {
	return copy(into, a.test.sideFiles[name].content[offset:])
}

func (a *attempt) OpenSideRecords(name string, input []byte) func() *host.Batch {
	file, err := a.test.sideFiles[name].readAs(must(codec.DecodeValue[dataset](string(input))))
	return (&fileReader{file: must(file, err)}).read
}

func (a *attempt) Index() int {
	return a.index
}

func (a *attempt) StartTime() int64 {
	return a.test.startTime.UnixNano()
}

// place names an item of the latest batch.
func (a *attempt) place(item int) string {
	switch {
	case item == host.NoItem:
		return ""
	case a.groups != nil:
		return "key " + strings.Join(keyFields(a.groups.Keys.At(item)), "\t")
	}
	return fmt.Sprintf("%s:%d", a.input.path, a.input.latest[item].offset)
}

func failure(place string, problem *host.Problem) error {
	if place != "" {
		place += ": "
	}
	return errors.New(place + problem.Message + "\n" + problem.Stack)
}

// must panics on an error, which within a task fails that task.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
