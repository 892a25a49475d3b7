package shuffleboxtest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

// The guest's share of a container of 512 MiB.
const guestMemory = 256 << 20

// description is the part of the contract's `description` map that a test uses.
type description struct {
	Stages    []stage
	Inputs    map[string]dataset
	SideFiles []string `column:"side_files"`
}

// stage is a stage of a description.
type stage struct {
	Inputs          []string
	Reduce, Combine bool
	Reducers        *int
}

// dataset is an input of a description.
type dataset struct {
	Format *string
	Rows   bool
}

// engine runs a described job's stages, one task at a time.
type engine struct {
	*Test
	description
	output Output
}

func (e *engine) run() error {
	if err := e.checkGiven(); err != nil {
		return err
	}
	var pairs []record
	for index := range e.Stages {
		files, err := e.filesOf(index, pairs)
		if err != nil {
			return err
		}
		if pairs, err = e.runStage(index, files); err != nil {
			return err
		}
	}
	for _, pair := range pairs {
		e.output.Lines = append(e.output.Lines, line(pair.key, pair.value))
	}
	return nil
}

func (e *engine) checkGiven() error {
	for _, name := range e.SideFiles {
		if _, isGiven := e.sideFiles[name]; !isGiven {
			return fmt.Errorf("the job needs the side file %q", name)
		}
	}
	for _, file := range e.files {
		if _, isRead := e.Inputs[file.input]; !isRead && len(e.Inputs) > 0 {
			return fmt.Errorf("the job has no input %q", file.input)
		}
	}
	return nil
}

// filesOf returns what a stage reads: the pairs of the one before, and then its inputs.
func (e *engine) filesOf(index int, before []record) (files []file, err error) {
	if index > 0 {
		for i := range before {
			before[i].offset = uint64(i)
		}
		files = append(files, file{path: fmt.Sprintf("stage-%d", index-1), kind: "pairs", records: before})
	}
	takesAnyInput := index == 0 && len(e.Inputs) == 0
	for _, file := range e.files {
		if takesAnyInput || slices.Contains(e.Stages[index].Inputs, file.input) {
			if file, err = file.readAs(e.Inputs[file.input]); err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	return files, nil
}

func (e *engine) reducersOf(index int) int {
	if stage := e.Stages[index]; stage.Reduce {
		return *cmp.Or(stage.Reducers, &e.reducers)
	}
	return 0
}

func (e *engine) context(stage, task int, skipping, combineOnly bool) string {
	return string(codec.AppendValue(nil, map[string]any{
		"params": e.params, "stage": stage, "reducers": e.reducersOf(stage), "skipping": skipping,
		"combine_only": combineOnly, "memory": guestMemory, "seed": uint64(stage)<<32 | uint64(task),
	}))
}

func (e *engine) runStage(index int, files []file) ([]record, error) {
	var mapped, reduced []record
	for task, file := range files {
		pairs, err := e.runMap(index, task, file)
		if err != nil {
			return nil, err
		}
		mapped = append(mapped, pairs...)
	}
	if !e.Stages[index].Reduce {
		return mapped, nil
	}
	slices.SortStableFunc(mapped, func(a, b record) int {
		return cmp.Or(strings.Compare(a.key, b.key), strings.Compare(a.order, b.order))
	})
	for task := range e.reducersOf(index) {
		partition := slices.DeleteFunc(slices.Clone(mapped), func(pair record) bool { return pair.partition != task })
		pairs, err := e.runReduce(index, task, partition)
		if err != nil {
			return nil, err
		}
		reduced = append(reduced, pairs...)
	}
	return reduced, nil
}

// runMap runs a map task. After a failure that may be skipped, it runs it again without that record.
func (e *engine) runMap(stage, task int, input file) ([]record, error) {
	for skipping := e.maySkip > 0; ; {
		a := newAttempt(e.Test, task)
		a.input.file = input
		problem := host.NewGuest(e.job, a).Map(e.context(stage, task, skipping, false))
		if problem == nil {
			return a.pairs, e.accept(a)
		}
		if !skipping || problem.Item == host.NoItem {
			return nil, failure(a.place(problem.Item), problem)
		}
		e.output.Skipped = append(e.output.Skipped, a.place(problem.Item)+": "+problem.Message)
		bad := a.input.given - len(a.input.latest) + problem.Item
		input.records = slices.Concat(input.records[:bad], input.records[bad+1:])
	}
}

func (e *engine) runReduce(stage, task int, sorted []record) (pairs []record, err error) {
	if e.Stages[stage].Combine {
		if sorted, err = e.combine(stage, task, sorted); err != nil {
			return nil, err
		}
	}
	a := newAttempt(e.Test, task)
	a.sorted = sorted
	if problem := host.NewGuest(e.job, a).Reduce(e.context(stage, task, false, false)); problem != nil {
		return nil, failure(a.place(problem.Item), problem)
	}
	return a.pairs, e.accept(a)
}

// combine merges each key's values into one, in a new instance of the job that has mapped nothing.
func (e *engine) combine(stage, task int, sorted []record) (combined []record, err error) {
	a := newAttempt(e.Test, task)
	a.groups = groupsOf(sorted)
	guest := host.NewGuest(e.job, a)
	if problem := guest.Map(e.context(stage, task, false, true)); problem != nil {
		return nil, failure("", problem)
	}
	values, problem := guest.Combine(a.groups)
	if problem != nil {
		return nil, failure(a.place(problem.Item), problem)
	}
	for i := range values.Len() {
		combined = append(combined, record{key: a.groups.Keys.At(i), value: values.At(i)})
	}
	return combined, nil
}

// accept adds a task's named outputs, counters and skipped records to the job's output.
func (e *engine) accept(a *attempt) error {
	for folder, lines := range a.folders {
		e.output.Folders[folder] = append(e.output.Folders[folder], lines...)
	}
	for name, amount := range a.counters {
		e.output.Counters[name] += amount
	}
	if e.output.Skipped = append(e.output.Skipped, a.skipped...); len(e.output.Skipped) > e.maySkip {
		return fmt.Errorf("more than %d records are bad: %s", e.maySkip, e.output.Skipped[e.maySkip])
	}
	return nil
}
