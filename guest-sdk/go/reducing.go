package shufflebox

import (
	"iter"
	"unsafe"

	"shufflebox/internal/host"
)

// groupReader is a cursor over a reduce task's keys and their values, which may span batches.
type groupReader[K, V any] struct {
	task    *Task
	keys    *decoder[K]
	values  *decoder[V]
	ordered *orderedCodec

	// It is nil before the first batch and after the last.
	batch *host.Groups
	// The indexes in the batch of the current key, and of its next value.
	group, next int
	// How many keys the reducer has been given.
	keysGiven int
	hasEnded  bool
}

func newGroupReader[K, V any](task *Task) *groupReader[K, V] {
	return &groupReader[K, V]{task: task, keys: newDecoder[K](), values: newDecoder[V](), ordered: orderedCodecOf[V]()}
}

func (g *groupReader[K, V]) all(yield func(K, iter.Seq[V]) bool) {
	for g.nextKey() {
		if !yield(must(g.keys.key(g.batch.Keys.At(g.group))), g.valuesOf(g.keysGiven)) {
			return
		}
	}
}

// valuesOf returns the current key's values. Its argument is the current keysGiven, which detects a read that comes
// after the reducer has moved to another key.
func (g *groupReader[K, V]) valuesOf(key int) iter.Seq[V] {
	return func(yield func(V) bool) {
		for {
			if key != g.keysGiven {
				panic("a key's values are read after the reducer has gone on to the next key")
			}
			if !g.hasValue() || !yield(must(g.takeValue())) {
				return
			}
		}
	}
}

func (g *groupReader[K, V]) nextKey() bool {
	g.keysGiven++
	if g.batch != nil {
		for g.hasValue() {
			g.next = int(g.batch.Ends[g.group])
		}
		g.group++
		g.task.item = g.group
	}
	if !g.hasEnded && (g.batch == nil || g.group == len(g.batch.Ends)) {
		g.readBatch()
	}
	return !g.hasEnded
}

// hasValue reports whether the current key has another value. It reads the next batch if the key continues there.
func (g *groupReader[K, V]) hasValue() bool {
	if g.next < int(g.batch.Ends[g.group]) {
		return true
	}
	if !g.batch.Unfinished || g.group+1 < len(g.batch.Ends) {
		return false
	}
	g.readBatch()
	return true
}

func (g *groupReader[K, V]) takeValue() (V, error) {
	g.next++
	if g.ordered == nil {
		return g.values.value(g.batch.Values.At(g.next - 1))
	}
	d := g.values
	d.item = *new(V)
	// The ordered codec is that of V.
	err := g.ordered.read(&d.reader, g.batch, g.next-1, unsafe.Pointer(&d.item))
	return d.item, err
}

func (g *groupReader[K, V]) readBatch() {
	g.task.item = host.NoItem
	g.batch, g.group, g.next = g.task.host.ReadGroups(), 0, 0
	if g.hasEnded = g.batch == nil; !g.hasEnded {
		g.task.item = 0
	}
}

// identityReduce runs a reduce task that has no reducer. It emits each pair as it is, without decoding it.
func identityReduce(task *Task) error {
	pairs := &task.output.main
	for groups := task.host.ReadGroups(); groups != nil; groups = task.host.ReadGroups() {
		if groups.Keys.Len() == groups.Values.Len() {
			task.output.flushMain()
			task.host.Emit(&host.Pairs{Keys: groups.Keys, Values: groups.Values})
			continue
		}
		next := 0
		for group, end := range groups.Ends {
			for ; next < int(end); next++ {
				pairs.Keys.Add(groups.Keys.At(group))
				pairs.Values.Add(groups.Values.At(next))
				task.output.endPair()
			}
		}
	}
	return nil
}
