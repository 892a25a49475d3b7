// Package shufflebox is for writing Shufflebox jobs in Go. docs/go.md is the guide.
//
// A job is a main package whose main function calls [Main]:
//
//	func main() { shufflebox.Main(job) }
//
//	func job(shufflebox.Params) (shufflebox.Job, error) {
//		words := shufflebox.Map(func(line string, out *shufflebox.Emitter[string, int]) error {
//			for word := range shufflebox.Words(line) {
//				out.Emit(word, 1)
//			}
//			return nil
//		})
//		return words.Combine(func(a, b int) int { return a + b }).Shuffle(), nil
//	}
//
// A step that changes the types of the pairs is a function, such as [Map], [Reduce] or [ThenMap], since a method cannot
// have type parameters. The other steps are methods of [Stage] and [Pipeline]. They all panic on a mistake in the
// job's definition, which fails the job before it starts.
//
// Nothing in this package may be used by several goroutines at once.
package shufflebox

import (
	"fmt"
	"slices"

	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

// Main serves the job that a function defines. The function runs again in each task, and must give the same stages
// for the same parameters.
func Main(job func(Params) (Job, error)) {
	host.Serve(job)
}

// Params is what `--param NAME=VALUE` gave.
type Params map[string]string

// Job is a [Pipeline] with any types of keys and values.
type Job interface {
	definition() *plan
}

// Pipeline is one or more finished stages. The last gives pairs of K and V.
//
// Its methods change it and return it. It is a chain, so only one stage may be made to follow it.
type Pipeline[K, V any] struct {
	plan *plan
	last *stagePlan
}

func (p *Pipeline[K, V]) definition() *plan {
	if p.last != p.plan.stages[len(p.plan.stages)-1] {
		panic("a stage already follows this pipeline: use the pipeline that it ends in")
	}
	return p.plan
}

// Name names the job, unless `--name` does. The default is the name of the project's folder.
func (p *Pipeline[K, V]) Name(name string) *Pipeline[K, V] {
	p.plan.name = name
	return p
}

// Columns declares the output's columns, for CSV, JSON Lines and Parquet. See the function [Columns].
func (p *Pipeline[K, V]) Columns(tags ...string) *Pipeline[K, V] {
	p.last.columns = Columns[K, V](tags...)
	return p
}

// InputFormat sets an input's format, unless `--input-format` does. The name of `--input` is "main".
func (p *Pipeline[K, V]) InputFormat(input, format string) *Pipeline[K, V] {
	p.plan.inputFormats[input] = format
	return p
}

// OutputFormat sets the main output's format, unless `--output-format` does.
func (p *Pipeline[K, V]) OutputFormat(format string) *Pipeline[K, V] {
	p.plan.output.format = format
	return p
}

// Output declares a named output's format and columns. An undeclared output has the main output's format.
func (p *Pipeline[K, V]) Output(name, format string, columns ...Column) *Pipeline[K, V] {
	p.plan.outputs[name] = dataset{format: format, columns: columns}
	return p
}

// NeedsSideFile makes a side file required: the job is refused without `--file NAME=PATH`.
func (p *Pipeline[K, V]) NeedsSideFile(name string) *Pipeline[K, V] {
	p.plan.sideFiles = append(p.plan.sideFiles, name)
	return p
}

// Then starts a stage whose mapper passes the pairs on as they are.
func (p *Pipeline[K, V]) Then() *Stage[K, V] {
	return ThenMap(p, func(key K, value V, out *Emitter[K, V]) error {
		out.Emit(key, value)
		return nil
	})
}

// Column is a column of a table. Its Type is spelled as in docs/formats.md.
type Column struct {
	Name, Type string
}

// Columns returns the columns of pairs of K and V: the key's fields, and then the value's.
//
// With no tags, K and V must be structs, and their fields' own tags or names are used. Otherwise there must be a tag
// for each column: a name, or a name and a type, as in "price,decimal(12,2)".
func Columns[K, V any](tags ...string) []Column {
	fields := slices.Concat(codec.For[K]().OutputFields(true), codec.For[V]().OutputFields(false))
	if len(tags) > 0 && len(tags) != len(fields) {
		panic(fmt.Errorf("%d columns are named, and the key and the value have %d fields", len(tags), len(fields)))
	}
	for i, tag := range tags {
		fields[i] = fields[i].Tagged(tag)
	}
	return columnsOf(fields)
}

func columnsOf(fields []codec.Field) []Column {
	columns := make([]Column, len(fields))
	for i, field := range fields {
		if field.Name == "" {
			panic(fmt.Errorf("column %d, of type %v, is not a struct's field: give Columns the names", i+1, field.Codec.Type))
		}
		columns[i] = Column{field.Name, field.ColumnType()}
	}
	return columns
}
