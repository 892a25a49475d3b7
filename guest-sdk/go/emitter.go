package shufflebox

// Each unsafe.Pointer in this file points to a value of the type of the codec that it is given to.

import (
	"fmt"
	"reflect"
	"strings"
	"unsafe"

	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

// Emitter takes a mapper's or a reducer's pairs. It embeds the [Task], for counters, side files and named outputs.
//
// K and V may be booleans, numbers, strings, []byte, time.Time, *big.Int, [Text], [Date] and [Decimal], and structs,
// arrays, slices and pointers of those. K may hold [Descending] parts, and V maps whose keys are strings.
// The type struct{} is left out of the output.
type Emitter[K, V any] struct {
	*Task
	keys, values *codec.Codec
	// Whether K is a string type other than Text. Such a key is encoded as bytes.
	keyIsString bool

	// These are set only in a mapper, if its stage has them.
	table     *combiningTable[V]
	partition func(key K, reducers int) int
	ordered   *orderedCodec

	// A codec takes a pointer, which would move an argument to the heap. So the pair is copied here.
	key    K
	value  V
	writer codec.Writer
	// The encoded key on its way to the table.
	scratch []byte
}

func newEmitter[K, V any](task *Task) *Emitter[K, V] {
	keys := codec.For[K]()
	keyIsString := keys.Type.Kind() == reflect.String && keys.Type != reflect.TypeFor[Text]()
	return &Emitter[K, V]{Task: task, keys: keys, values: codec.For[V](), keyIsString: keyIsString}
}

// Emit emits a copy of a pair, so the caller may go on using the key and the value.
func (e *Emitter[K, V]) Emit(key K, value V) {
	if e.table == nil {
		e.key, e.value = key, value
		pairs := &e.output.main
		pairs.Keys.Data = e.writer.Key(pairs.Keys.Data, e.keys, unsafe.Pointer(&e.key))
		e.endPair()
		return
	}
	var tableKey string
	if e.keyIsString {
		// K is a string type, so the cast is sound. The table uses its raw bytes, which saves encoding the key.
		tableKey = *(*string)(unsafe.Pointer(&key))
	} else {
		e.key = key
		e.scratch = e.writer.Key(e.scratch[:0], e.keys, unsafe.Pointer(&e.key))
		// The table copies a key that it keeps, so the string does not outlive these bytes.
		tableKey = unsafe.String(unsafe.SliceData(e.scratch), len(e.scratch))
	}
	if e.table.add(tableKey, value) {
		e.drain()
	}
}

// endPair ends the pair whose key has just been written. The pair must be in e.key and e.value.
func (e *Emitter[K, V]) endPair() {
	pairs, value := &e.output.main, unsafe.Pointer(&e.value)
	pairs.Keys.End()
	if e.ordered != nil {
		e.ordered.write(&e.writer, &pairs.Pairs, value)
	} else {
		pairs.Values.Data = e.writer.Value(pairs.Values.Data, e.values, value)
	}
	pairs.Values.End()
	if e.partition != nil {
		reducer := e.partition(e.key, e.Reducers())
		if reducer < 0 || reducer >= e.Reducers() {
			panic(fmt.Errorf("the partitioner gave %d, and there are %d reducers", reducer, e.Reducers()))
		}
		pairs.Partitions = append(pairs.Partitions, uint32(reducer))
	}
	e.output.endPair()
}

// drain emits the pairs of the combining table. If keys have hardly repeated, later pairs go straight to the host.
func (e *Emitter[K, V]) drain() {
	// The keys are from many records, so a failure here is not the fault of the current one.
	table, item, keys := e.table, e.item, &e.output.main.Keys
	e.item = host.NoItem
	table.mergePending()
	for key, value := range table.all {
		start := len(keys.Data)
		if e.keyIsString {
			keys.Data = codec.AppendStringKey(keys.Data, key)
		} else {
			keys.Data = append(keys.Data, key...)
		}
		if e.partition != nil {
			e.key = must(codec.DecodeKey[K](string(keys.Data[start:])))
		}
		e.value = value
		e.endPair()
	}
	e.output.flushMain()
	e.host.Combined(uint64(table.pairs), uint64(table.used))
	e.item = item
	if table.isWorthwhile() {
		table.clear()
	} else {
		e.table = nil
	}
}

// orderedCodec encodes an [Ordered] in its two parts: the order as a key, and the value.
type orderedCodec struct {
	order, value codec.Field
}

// isGeneric reports whether T is an instance of this package's generic type of that name.
func isGeneric[T any](name string) bool {
	t := reflect.TypeFor[T]()
	return t.PkgPath() == reflect.TypeFor[Task]().PkgPath() && strings.HasPrefix(t.Name(), name+"[")
}

func isOrdered[V any]() bool {
	return isGeneric[V]("Ordered")
}

// orderedCodecOf returns nil unless V is an [Ordered].
func orderedCodecOf[V any]() *orderedCodec {
	if !isOrdered[V]() {
		return nil
	}
	fields := codec.For[V]().Fields
	return &orderedCodec{fields[0], fields[1]}
}

func (c *orderedCodec) write(w *codec.Writer, pairs *host.Pairs, ordered unsafe.Pointer) {
	pairs.Orders.Data = w.Key(pairs.Orders.Data, c.order.Codec, unsafe.Add(ordered, c.order.Offset))
	pairs.Orders.End()
	pairs.Values.Data = w.Value(pairs.Values.Data, c.value.Codec, unsafe.Add(ordered, c.value.Offset))
}

func (c *orderedCodec) read(r *codec.Reader, groups *host.Groups, index int, ordered unsafe.Pointer) error {
	if err := r.Key(groups.Orders.At(index), c.order.Codec, unsafe.Add(ordered, c.order.Offset)); err != nil {
		return err
	}
	return r.Value(groups.Values.At(index), c.value.Codec, unsafe.Add(ordered, c.value.Offset))
}
