package shufflebox

import (
	"encoding/binary"
	"hash/maphash"
	"unsafe"

	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

const (
	firstSlots = 1 << 12
	// A key of up to this many bytes is told from others by its slot alone.
	shortKeyBytes = 16
	// Odd numbers with well-mixed bits, from SplitMix64.
	mixHead, mixTail = 0xbf58476d1ce4e5b9, 0x94d049bb133111eb
)

// combiningTable merges the values of equal keys before they leave the guest. It is a hash table with linear probing,
// at most half full, whose memory is bounded.
type combiningTable[V any] struct {
	combine func(a, b V) V
	// Their number is a power of two.
	slots []slot[V]
	// The keys, end to end.
	keys []byte
	// How many slots are in use, and how many pairs have gone into them.
	used, pairs int
	// The most bytes that the slots may take. The keys and what the values point to may take half as many.
	budget int
	// It is nil if assigning a value copies it.
	copier *copier[V]
	seed   maphash.Seed
}

// slot is one key of the table, with its value.
type slot[V any] struct {
	// A short key's first and last bytes, which overlap if it is shorter than both. For a long key, its hash.
	head, tail uint64
	// Where the key starts in the table's keys, and its length plus one. An empty slot has 0.
	start, size uint32
	value       V
}

func newCombiningTable[V any](combine func(a, b V) V, memory uint64) *combiningTable[V] {
	t := &combiningTable[V]{combine: combine, budget: int(memory / 8), seed: maphash.MakeSeed()}
	slots := firstSlots
	for slots > 2 && slots*t.slotBytes() > t.budget {
		slots /= 2
	}
	t.slots = make([]slot[V], slots)
	if values := codec.For[V](); !values.IsFlat {
		t.copier = &copier[V]{codec: values}
	}
	return t
}

func (t *combiningTable[V]) slotBytes() int {
	return int(unsafe.Sizeof(slot[V]{}))
}

// home returns the slot at which the search for a key starts.
func home(head, tail uint64, slots int) int {
	mixed := head*mixHead + (tail^tail>>29)*mixTail
	return int((mixed^mixed>>32)*mixHead>>32) & (slots - 1)
}

// add merges a pair into the table, and reports whether the table is now full.
//
// It runs for each pair and calls are slow in WebAssembly, so the common case is all in this function.
func (t *combiningTable[V]) add(key string, value V) (isFull bool) {
	// The bytes are only read.
	bytes, little := unsafe.Slice(unsafe.StringData(key), len(key)), binary.LittleEndian
	var head, tail uint64
	switch n := len(bytes); {
	case n > shortKeyBytes:
		head = maphash.String(t.seed, key)
	case n >= 8:
		head, tail = little.Uint64(bytes), little.Uint64(bytes[n-8:])
	case n >= 4:
		head, tail = uint64(little.Uint32(bytes)), uint64(little.Uint32(bytes[n-4:]))
	case n > 0:
		head = uint64(bytes[0]) | uint64(bytes[n/2])<<8 | uint64(bytes[n-1])<<16
	}
	if t.copier != nil {
		value = t.copier.copy(value)
	}
	t.pairs++
	slots, size := t.slots, uint32(len(key)+1)
	for at := home(head, tail, len(slots)); ; at = (at + 1) & (len(slots) - 1) {
		s := &slots[at]
		if s.head == head && s.tail == tail && s.size == size && (len(key) <= shortKeyBytes || t.key(s) == key) {
			s.value = t.combine(s.value, value)
			return t.copier != nil && t.isOverBudget()
		}
		if s.size == 0 {
			*s = slot[V]{head, tail, uint32(len(t.keys)), size, value}
			t.keys = append(t.keys, key...)
			t.used++
			return t.isOverBudget() || (t.used >= len(slots)/2 && !t.grow())
		}
	}
}

// key returns a slot's key. The string is sound until the table is cleared, which lets its bytes be written again.
func (t *combiningTable[V]) key(s *slot[V]) string {
	key := t.keys[s.start:][:s.size-1]
	return unsafe.String(unsafe.SliceData(key), len(key))
}

func (t *combiningTable[V]) isOverBudget() bool {
	held := len(t.keys)
	if t.copier != nil {
		held += t.copier.bytes
	}
	return held > t.budget/2
}

// grow doubles the slots, if the budget allows it.
func (t *combiningTable[V]) grow() bool {
	if 2*len(t.slots)*t.slotBytes() > t.budget {
		return false
	}
	slots := make([]slot[V], 2*len(t.slots))
	for i := range t.slots {
		if s := &t.slots[i]; s.size > 0 {
			at := home(s.head, s.tail, len(slots))
			for slots[at].size > 0 {
				at = (at + 1) & (len(slots) - 1)
			}
			slots[at] = *s
		}
	}
	t.slots = slots
	return true
}

func (t *combiningTable[V]) all(yield func(key string, value V) bool) {
	for i := range t.slots {
		if s := &t.slots[i]; s.size > 0 && !yield(t.key(s), s.value) {
			return
		}
	}
}

// isWorthwhile reports whether at least a fifth of the pairs were merged away.
func (t *combiningTable[V]) isWorthwhile() bool {
	return 4*(t.pairs-t.used) >= t.used
}

func (t *combiningTable[V]) clear() {
	clear(t.slots)
	t.keys, t.used, t.pairs = t.keys[:0], 0, 0
	if t.copier != nil {
		t.copier.bytes = 0
	}
}

// copier copies a value that has pointers, by encoding and decoding it. The table cannot keep the original: the mapper
// may change it, and a string in it may keep a whole batch of input alive.
type copier[V any] struct {
	codec   *codec.Codec
	writer  codec.Writer
	reader  codec.Reader
	encoded []byte
	// The codec's own, so it is sound for the codec to point to it.
	value V
	// An estimate of the memory of all the copies so far. A merge of values is taken to be no larger than they were.
	bytes int
}

func (c *copier[V]) copy(value V) V {
	// A byte of MessagePack may become a word, and each allocation is rounded up.
	const growth, overhead = 8, 32
	c.value = value
	c.encoded = c.writer.Value(c.encoded[:0], c.codec, unsafe.Pointer(&c.value))
	c.bytes += growth*len(c.encoded) + overhead
	c.value = *new(V)
	err := c.reader.Value(string(c.encoded), c.codec, unsafe.Pointer(&c.value))
	return must(c.value, err)
}

// combineGroups merges each key's values into one, when the host has sorted them.
func combineGroups[V any](task *Task, groups *host.Groups, combine func(a, b V) V) (merged host.Column) {
	values, writer, total, next := newDecoder[V](), new(codec.Writer), new(V), 0
	task.function = combine
	for group, end := range groups.Ends {
		task.item = group
		if next+1 == int(end) {
			merged.Add(groups.Values.At(next))
			next++
			continue
		}
		*total = must(values.value(groups.Values.At(next)))
		for next++; next < int(end); next++ {
			*total = combine(*total, must(values.value(groups.Values.At(next))))
		}
		// The codec is that of V.
		merged.Data = writer.Value(merged.Data, values.codec, unsafe.Pointer(total))
		merged.End()
	}
	task.item = host.NoItem
	return merged
}
