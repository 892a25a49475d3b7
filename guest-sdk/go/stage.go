package shufflebox

import (
	"fmt"
	"iter"
	"slices"

	"shufflebox/internal/host"
)

const (
	mainInput = "main"
	// Among a stage's inputs, the name of the stage before it.
	previousStage = ""
)

// Stage is a stage that is being defined, whose mappers emit pairs of K and V. Its methods change it and return it.
// End it with [Reduce], [ReduceTask], [Stage.Shuffle] or [Stage.MapOnly].
type Stage[K, V any] struct {
	plan *plan
	*stagePlan
	mappers   []mapper[K, V]
	combine   func(a, b V) V
	partition func(key K, reducers int) int
}

// mapper maps the records that a task has of one input.
type mapper[K, V any] struct {
	input string
	// The function that the author wrote, kept so that a failure can name it.
	function any
	run      func(*feed, *Emitter[K, V]) error
}

// Map starts a job with a mapper for `--input`. The type R sets the input's default format:
//
//   - string or []byte: a line
//   - [KeyValue]: a line, cut at its first tab
//   - a struct: a table's row, whose fields are the columns that are read
//   - map[string]any: a table's row, with all its columns
//   - [Pair]: what another job wrote as pairs
//   - io.Reader: a whole file
//
// An error fails the job, or with `--skip-bad-records` skips the record.
func Map[R, K, V any](mapper func(record R, out *Emitter[K, V]) error) *Stage[K, V] {
	return MapInput(mainInput, mapper)
}

// MapInput is like [Map], for `--named-input NAME=PATH`.
func MapInput[R, K, V any](input string, mapper func(record R, out *Emitter[K, V]) error) *Stage[K, V] {
	return AndMap(newStage[K, V](newPlan()), input, mapper)
}

// AndMap has a stage read one more input, with a mapper of its own.
func AndMap[R, K, V any](stage *Stage[K, V], input string, mapper func(record R, out *Emitter[K, V]) error) *Stage[K, V] {
	return addMapper(stage, input, mapper, func(in *Input[R], out *Emitter[K, V]) error {
		return in.Each(func(record R) error { return mapper(record, out) })
	})
}

// MapTask is like [Map], with a function for the whole task. Set-up and clean-up are the code around its loop.
func MapTask[R, K, V any](task func(in *Input[R], out *Emitter[K, V]) error) *Stage[K, V] {
	return addMapper(newStage[K, V](newPlan()), mainInput, task, task)
}

// ThenMap starts a stage that maps the pairs of the one before.
func ThenMap[K0, V0, K, V any](before *Pipeline[K0, V0], mapper func(key K0, value V0, out *Emitter[K, V]) error) *Stage[K, V] {
	task := func(in *Input[Pair[K0, V0]], out *Emitter[K, V]) error {
		return in.Each(func(pair Pair[K0, V0]) error { return mapper(pair.Key, pair.Value, out) })
	}
	return addMapper(newStage[K, V](before.definition()), previousStage, mapper, task)
}

// ThenMapTask is like [ThenMap], with a function for the whole task.
func ThenMapTask[K0, V0, K, V any](before *Pipeline[K0, V0], task func(in *Input[Pair[K0, V0]], out *Emitter[K, V]) error) *Stage[K, V] {
	return addMapper(newStage[K, V](before.definition()), previousStage, task, task)
}

func newStage[K, V any](plan *plan) *Stage[K, V] {
	stage := &Stage[K, V]{plan: plan, stagePlan: &stagePlan{filters: map[string][]filter{}}}
	plan.stages = append(plan.stages, stage.stagePlan)
	return stage
}

func addMapper[R, K, V any](s *Stage[K, V], input string, function any, task func(*Input[R], *Emitter[K, V]) error) *Stage[K, V] {
	if slices.ContainsFunc(s.mappers, func(other mapper[K, V]) bool { return other.input == input }) {
		panic(fmt.Errorf("a stage has two mappers for the input %q", input))
	}
	records := recordTypeOf[R]()
	if input != previousStage {
		s.plan.addInput(input, records.dataset())
		s.inputs = append(s.inputs, input)
	}
	s.mappers = append(s.mappers, mapper[K, V]{input, function, func(feed *feed, out *Emitter[K, V]) error {
		return task(&Input[R]{task: out.Task, feed: feed, records: records}, out)
	}})
	return s
}

// Name names the stage, in status and failures.
func (s *Stage[K, V]) Name(name string) *Stage[K, V] {
	s.name = name
	return s
}

// Filter is `--where` for the input of the latest mapper. The operator is one of = != < <= > >=.
// Rows that fail never reach the job, and parts of files that cannot match are not read.
func (s *Stage[K, V]) Filter(column, operator, value string) *Stage[K, V] {
	input := s.mappers[len(s.mappers)-1].input
	if input == previousStage {
		panic("Filter is for an input's table, and this mapper reads the stage before it")
	}
	s.filters[input] = append(s.filters[input], filter{column, operator, value})
	return s
}

// Combine merges the values of each key into exactly one. The function gets them in any order and grouping, and in
// reduce tasks too. So it must be associative and commutative, and must not rely on what a mapper sets up.
// It may change a and return it.
func (s *Stage[K, V]) Combine(combine func(a, b V) V) *Stage[K, V] {
	s.combine = combine
	return s
}

// Partition picks each key's reducer, from 0 to reducers-1, in place of a hash.
func (s *Stage[K, V]) Partition(partition func(key K, reducers int) int) *Stage[K, V] {
	s.partition = partition
	return s
}

// TotalOrder gives each reducer a range of keys, so that the part files are sorted from the first to the last.
func (s *Stage[K, V]) TotalOrder() *Stage[K, V] {
	s.totalOrder = true
	return s
}

// Reducers fixes the number of reducers, whatever `--reducers` says.
func (s *Stage[K, V]) Reducers(count int) *Stage[K, V] {
	if count < 1 {
		panic(fmt.Errorf("a stage cannot have %d reducers: for none, end it with MapOnly", count))
	}
	s.reducers = count
	return s
}

// MapOnly ends the stage with no shuffle. Its pairs are written in the order emitted.
func (s *Stage[K, V]) MapOnly() *Pipeline[K, V] {
	if s.combine != nil || s.partition != nil || s.totalOrder || s.reducers > 0 {
		panic("a stage with Combine, Partition, TotalOrder or Reducers must shuffle: end it with Shuffle or Reduce")
	}
	return finish[K, V](s, nil)
}

// Shuffle ends the stage with no reducer. Its pairs are partitioned, sorted, and combined if it has a combiner.
func (s *Stage[K, V]) Shuffle() *Pipeline[K, V] {
	if !isOrdered[V]() {
		return finish[K, V](s, identityReduce)
	}
	return Reduce(s, func(key K, values iter.Seq[V], out *Emitter[K, V]) error {
		for value := range values {
			out.Emit(key, value)
		}
		return nil
	})
}

// Reduce ends a stage with a reducer, which gets each key in order. The values stream past it, so there may be any
// number of them, and it can read them only once.
func Reduce[K, V, K2, V2 any](stage *Stage[K, V], reducer func(key K, values iter.Seq[V], out *Emitter[K2, V2]) error) *Pipeline[K2, V2] {
	return reduceWith(stage, reducer, func(groups iter.Seq2[K, iter.Seq[V]], out *Emitter[K2, V2]) error {
		for key, values := range groups {
			if err := reducer(key, values, out); err != nil {
				return err
			}
		}
		return nil
	})
}

// ReduceTask is like [Reduce], with a function for the whole task.
func ReduceTask[K, V, K2, V2 any](stage *Stage[K, V], task func(groups iter.Seq2[K, iter.Seq[V]], out *Emitter[K2, V2]) error) *Pipeline[K2, V2] {
	return reduceWith(stage, task, task)
}

func reduceWith[K, V, K2, V2 any](s *Stage[K, V], function any, reducer func(iter.Seq2[K, iter.Seq[V]], *Emitter[K2, V2]) error) *Pipeline[K2, V2] {
	return finish[K2, V2](s, func(task *Task) error {
		task.function = function
		return reducer(newGroupReader[K, V](task).all, newEmitter[K2, V2](task))
	})
}

// finish checks and ends the stage, and stores its code in the stagePlan as functions without type parameters.
func finish[K2, V2, K, V any](s *Stage[K, V], reduce func(*Task) error) *Pipeline[K2, V2] {
	if s.runMap != nil {
		panic("a stage is ended twice")
	}
	s.hasCombiner, s.hasPartitioner, s.hasSecondarySort = s.combine != nil, s.partition != nil, reduce != nil && isOrdered[V]()
	if s.hasPartitioner && s.totalOrder {
		panic("a stage cannot have both Partition and TotalOrder")
	}
	if s.hasCombiner && s.hasSecondarySort {
		panic("a stage cannot have both Combine and Ordered values")
	}
	// If a type cannot be encoded, these calls panic now, instead of in the first task.
	newEmitter[K, V](nil)
	newEmitter[K2, V2](nil)
	s.runMap, s.runReduce = s.mapTask, reduce
	s.runCombine = func(task *Task, groups *host.Groups) host.Column { return combineGroups(task, groups, s.combine) }
	return &Pipeline[K2, V2]{s.plan, s.stagePlan}
}
