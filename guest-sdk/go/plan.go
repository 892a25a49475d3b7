package shufflebox

import (
	"fmt"
	"slices"

	"shufflebox/internal/host"
)

const (
	contractVersion = 1
	// A job with filters declares this version, so that an older host refuses the job instead of ignoring them.
	versionWithFilters = 2
)

// plan is a job's definition, without the types of its pairs.
type plan struct {
	name            string
	stages          []*stagePlan
	inputs, outputs map[string]dataset
	inputFormats    map[string]string
	output          dataset
	sideFiles       []string
}

// stagePlan is a stage's definition and its code.
type stagePlan struct {
	name     string
	inputs   []string
	filters  map[string][]filter
	reducers int
	columns  []Column

	hasCombiner, hasPartitioner, hasSecondarySort, totalOrder bool

	runMap     func(*Task) error
	runCombine func(*Task, *host.Groups) host.Column
	// It is nil if the stage does not shuffle.
	runReduce func(*Task) error
}

// filter is a comparison that a row must pass.
type filter struct {
	column, operator, value string
}

// dataset is how an input is read or an output is written. An empty format is left to the host.
type dataset struct {
	format  string
	columns []Column
	isTable bool
}

func newPlan() *plan {
	return &plan{inputs: map[string]dataset{}, outputs: map[string]dataset{}, inputFormats: map[string]string{}}
}

// addInput notes how a mapper reads an input. If several stages read one table, it has the columns of them all.
func (p *plan) addInput(name string, input dataset) {
	if known, isKnown := p.inputs[name]; isKnown {
		if known.format != input.format || known.isTable != input.isTable || (known.columns == nil) != (input.columns == nil) {
			panic(fmt.Errorf("two stages read the input %q as different kinds of record", name))
		}
		for _, column := range known.columns {
			index := slices.IndexFunc(input.columns, func(other Column) bool { return other.Name == column.Name })
			if index < 0 {
				input.columns = append(input.columns, column)
			} else if input.columns[index] != column {
				panic(fmt.Errorf("two stages read the column %q of the input %q as different types", column.Name, name))
			}
		}
	}
	p.inputs[name] = input
}

// object is one of the contract's maps.
type object = map[string]any

func (p *plan) describe() object {
	version, stages := contractVersion, make([]object, len(p.stages))
	for i, stage := range p.stages {
		stages[i] = stage.describe()
		if len(stage.filters) > 0 {
			version = versionWithFilters
		}
	}
	inputs, outputs := p.describeInputs(), object{}
	for name, output := range p.outputs {
		outputs[name] = output.describe()
	}
	if p.takesAnyInput() {
		inputs, stages[0]["inputs"] = object{}, nil
	}
	return object{
		"version": version, "name": unlessZero(p.name), "stages": stages, "inputs": inputs,
		"output": p.output.describe(), "outputs": outputs, "side_files": p.sideFiles, "short_context": true,
	}
}

func (p *plan) describeInputs() object {
	for name := range p.inputFormats {
		if _, isRead := p.inputs[name]; !isRead {
			panic(fmt.Errorf("InputFormat names the input %q, which no mapper reads", name))
		}
	}
	inputs := object{}
	for name, input := range p.inputs {
		if format, isSet := p.inputFormats[name]; isSet {
			input.format = format
		}
		inputs[name] = input.describe()
	}
	return inputs
}

// takesAnyInput reports whether the job's only input is plain lines, read by its first stage. Such a job accepts inputs
// of any name.
func (p *plan) takesAnyInput() bool {
	main, readsMain := p.inputs[mainInput]
	return readsMain && len(p.inputs) == 1 && main.format == "" && !main.isTable && len(p.inputFormats) == 0 &&
		len(p.stages[0].filters) == 0 &&
		!slices.ContainsFunc(p.stages[1:], func(stage *stagePlan) bool { return len(stage.inputs) > 0 })
}

func (s *stagePlan) describe() object {
	partitioner := "hash"
	if s.hasPartitioner {
		partitioner = "own"
	} else if s.totalOrder {
		partitioner = "range"
	}
	filters := map[string][]object{}
	for input, all := range s.filters {
		for _, f := range all {
			filters[input] = append(filters[input], object{"column": f.column, "operator": f.operator, "value": f.value})
		}
	}
	return object{
		"name": unlessZero(s.name), "inputs": s.inputs, "filters": filters, "reduce": s.runReduce != nil,
		"combine": s.hasCombiner, "partitioner": partitioner, "secondary_sort": s.hasSecondarySort,
		"reducers": unlessZero(s.reducers), "columns": describeColumns(s.columns),
	}
}

func (d dataset) describe() object {
	return object{"format": unlessZero(d.format), "columns": describeColumns(d.columns), "rows": d.isTable}
}

func describeColumns(columns []Column) []object {
	described := make([]object, len(columns))
	for i, column := range columns {
		described[i] = object{"name": column.Name, "type": column.Type}
	}
	return described
}

func unlessZero[T comparable](value T) any {
	if value == *new(T) {
		return nil
	}
	return value
}
