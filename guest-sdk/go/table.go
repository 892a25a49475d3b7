package shufflebox

import (
	"hash/maphash"
	"math/bits"
	"unsafe"

	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

const (
	firstSlots = 1 << 12
	// A key of up to this many bytes lies in its slot.
	shortKeyBytes = 16
	// How many pairs wait to be merged together.
	pendingPairs = 128
	// Odd numbers with well-mixed bits, from SplitMix64.
	mixHead, mixTail = 0xbf58476d1ce4e5b9, 0x94d049bb133111eb
)

// combiningTable merges the values of equal keys before they leave the guest. It is a hash table with linear probing,
// about half full at most, whose memory is bounded.
//
// Most of a lookup's time is a cache miss. So pairs are merged in groups, whose slots are all fetched first.
type combiningTable[V any] struct {
	task    *Task
	combine func(a, b V) V
	// The number of slots is a power of two. The top bits of a key's hash pick the slot where its probe starts.
	slots []slot[V]
	// The right shift that turns a 32-bit hash into that slot's index.
	shift   uint32
	pending []slot[V]
	// The keys that are too long for a slot, end to end.
	longKeys []byte
	// How many slots are in use, and how many pairs have gone into them.
	used, pairs int
	// The most bytes that the slots may take. Long keys and what the values point to may take half as many.
	budget int
	// It is nil if assigning a value copies it.
	copier *copier[V]
	seed   maphash.Seed
	// The result of the loads that prefetch slots. It is stored only so that the compiler keeps those loads.
	fetched uint32
}

// slot is a key with its value.
type slot[V any] struct {
	// A short key's first and last bytes, which may overlap:
	//
	//	length     head                         tail
	//	1 to 3     its first, middle and last   0
	//	4 to 7     its first 4                  its last 4
	//	8 to 16    its first 8                  its last 8
	//	more       its hash                     where it starts in longKeys
	head, tail uint64
	// The key's length plus one. An empty slot has 0.
	size, hash uint32
	value      V
}

func newCombiningTable[V any](task *Task, combine func(a, b V) V) *combiningTable[V] {
	t := &combiningTable[V]{task: task, combine: combine, budget: int(task.context.Memory / 8), seed: maphash.MakeSeed()}
	slots := firstSlots
	for slots > 4*pendingPairs && slots*t.slotBytes() > t.budget {
		slots /= 2
	}
	t.allocate(slots)
	t.pending = make([]slot[V], 0, pendingPairs)
	if values := codec.For[V](); !values.IsFlat {
		t.copier = &copier[V]{codec: values}
	}
	return t
}

func (t *combiningTable[V]) slotBytes() int {
	return int(unsafe.Sizeof(slot[V]{}))
}

// add takes a pair, and reports whether the table is now full.
//
// Calls are slow in WebAssembly, so the common case makes none. Each unsafe load lies within the key.
func (t *combiningTable[V]) add(key string, value V) (isFull bool) {
	var head, tail, hash uint64
	switch first, n := unsafe.Pointer(unsafe.StringData(key)), len(key); {
	case n > shortKeyBytes:
		head = maphash.String(t.seed, key)
	case n >= 8:
		head, tail = *(*uint64)(first), *(*uint64)(unsafe.Add(first, n-8))
	case n >= 4:
		head, tail = uint64(*(*uint32)(first)), uint64(*(*uint32)(unsafe.Add(first, n-4)))
	case n > 0:
		head = uint64(key[0]) | uint64(key[n>>1])<<8 | uint64(key[n-1])<<16
	}
	hash = head*mixHead + (tail^tail>>29)*mixTail
	hash = (hash ^ hash>>32) * mixHead
	if len(key) > shortKeyBytes || t.copier != nil {
		return t.addLarge(key, slot[V]{head, tail, uint32(len(key) + 1), uint32(hash >> 32), value})
	}
	count := len(t.pending)
	t.pending = t.pending[:count+1]
	pair := &t.pending[count]
	pair.head, pair.tail, pair.size, pair.hash, pair.value = head, tail, uint32(len(key)+1), uint32(hash>>32), value
	return count+1 == pendingPairs && t.mergePending()
}

// addLarge merges a pair that needs memory outside its slot. It does so immediately, bypassing pending.
func (t *combiningTable[V]) addLarge(key string, pair slot[V]) (isFull bool) {
	if t.copier != nil {
		pair.value = t.copier.copy(pair.value)
	}
	t.pairs++
	for at, last := int(pair.hash>>t.shift), len(t.slots)-1; ; at = (at + 1) & last {
		s, isLong := &t.slots[at], len(key) > shortKeyBytes
		if s.size == pair.size && s.head == pair.head && ((isLong && t.longKey(s) == key) || (!isLong && s.tail == pair.tail)) {
			s.value = t.combine(s.value, pair.value)
			return t.growOrReportFull()
		}
		if s.size == 0 {
			if *s = pair; isLong {
				s.tail, t.longKeys = uint64(len(t.longKeys)), append(t.longKeys, key...)
			}
			t.used++
			return t.growOrReportFull()
		}
	}
}

func (t *combiningTable[V]) mergePending() (isFull bool) {
	slots, pending, shift, fetched := t.slots, t.pending, t.shift&31, uint32(0)
	for i := range pending {
		fetched |= slots[pending[i].hash>>shift].size
	}
	// The pairs are from many records, so a failure here is not the fault of the current one.
	item, last := t.task.item, uint32(len(slots)-1)
	t.task.item = host.NoItem
	for i := range pending {
		pair := &pending[i]
		at := pair.hash >> shift
		s := &slots[at]
		for s.size != 0 && (s.head != pair.head || s.tail != pair.tail || s.size != pair.size) {
			at = (at + 1) & last
			s = &slots[at]
		}
		if s.size != 0 {
			s.value = t.combine(s.value, pair.value)
		} else {
			*s = *pair
			t.used++
		}
	}
	t.task.item, t.fetched, t.pairs, t.pending = item, fetched, t.pairs+len(pending), pending[:0]
	return t.growOrReportFull()
}

func (t *combiningTable[V]) allocate(slots int) {
	t.slots, t.shift = make([]slot[V], slots), uint32(bits.LeadingZeros32(uint32(slots-1)))
	// Writing to fresh memory first takes one page fault, where reading and then writing takes two.
	clear(t.slots)
}

// growOrReportFull grows the table if it is half full and the budget allows. It reports whether the table must be drained.
func (t *combiningTable[V]) growOrReportFull() bool {
	held := len(t.longKeys)
	if t.copier != nil {
		held += t.copier.bytes
	}
	return held > t.budget/2 || (t.used >= len(t.slots)/2 && !t.grow(4) && !t.grow(2))
}

func (t *combiningTable[V]) grow(factor int) bool {
	if factor*len(t.slots)*t.slotBytes() > t.budget {
		return false
	}
	old := t.slots
	t.allocate(factor * len(old))
	slots, shift := t.slots, t.shift
	for i := range old {
		if s := &old[i]; s.size != 0 {
			at := int(s.hash >> shift)
			for slots[at].size != 0 {
				at = (at + 1) & (len(slots) - 1)
			}
			slots[at] = *s
		}
	}
	return true
}

// longKey returns a slot's long key without copying it. The string is valid only until the table is cleared.
func (t *combiningTable[V]) longKey(s *slot[V]) string {
	return unsafe.String(&t.longKeys[s.tail], s.size-1)
}

// all yields the merged pairs. Each key is valid only until the next is yielded.
func (t *combiningTable[V]) all(yield func(key string, value V) bool) {
	var short [shortKeyBytes]byte
	for i := range t.slots {
		s := &t.slots[i]
		if s.size == 0 {
			continue
		}
		// This undoes the loads in add. Each store lies within the array.
		first, n := unsafe.Pointer(&short), int(s.size-1)
		key := unsafe.String(&short[0], min(n, shortKeyBytes))
		switch {
		case n > shortKeyBytes:
			key = t.longKey(s)
		case n >= 8:
			*(*uint64)(first), *(*uint64)(unsafe.Add(first, n-8)) = s.head, s.tail
		case n >= 4:
			*(*uint32)(first), *(*uint32)(unsafe.Add(first, n-4)) = uint32(s.head), uint32(s.tail)
		case n > 0:
			short[0], short[n>>1], short[n-1] = byte(s.head), byte(s.head>>8), byte(s.head>>16)
		}
		if !yield(key, s.value) {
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
	t.longKeys, t.used, t.pairs = t.longKeys[:0], 0, 0
	if t.copier != nil {
		t.copier.bytes = 0
	}
}
