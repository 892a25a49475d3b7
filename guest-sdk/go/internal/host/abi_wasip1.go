package host

// This file lays out the types of wit/ as the component model's canonical ABI does, and copies them to Go's heap.

import (
	"slices"
	"structs"
	"unsafe"
)

// list is a list<T> or a string in linear memory.
type list[T any] struct {
	_              structs.HostLayout
	address, count uint32
}

// items returns the list in place. It is sound until the arena is reset, since the host wrote `count` items there.
func (l list[T]) items() []T {
	if l.count == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Add(nil, l.address)), l.count)
}

func (l list[T]) copied() []T {
	return slices.Clone(l.items())
}

// listOf returns a slice's address and length. The caller must keep it alive, and on the heap, where nothing moves.
func listOf[T any](items []T) list[T] {
	return list[T]{address: uint32(uintptr(start(items))), count: size(items)}
}

func start[T any](items []T) unsafe.Pointer {
	return unsafe.Pointer(unsafe.SliceData(items))
}

func size[T any](items []T) uint32 {
	return uint32(len(items))
}

type abiColumn struct {
	_    structs.HostLayout
	data list[byte]
	ends list[uint32]
}

func (c abiColumn) copied() Column {
	return Column{c.data.copied(), c.ends.copied()}
}

type abiArray struct {
	_        structs.HostLayout
	name     list[byte]
	layout   Layout
	scale    uint8
	validity list[byte]
	values   abiColumn
}

// abiBatch is an option<batch>.
type abiBatch struct {
	_            structs.HostLayout
	isSome       bool
	_            [3]byte
	hasSource    bool
	source       list[byte]
	keys, values abiColumn
	offsets      list[uint64]
	arrays       list[abiArray]
}

func (b *abiBatch) copied() *Batch {
	if !b.isSome {
		return nil
	}
	batch := &Batch{Keys: b.keys.copied(), Values: b.values.copied(), Offsets: b.offsets.copied()}
	if b.hasSource {
		batch.Source = string(b.source.items())
	}
	for _, a := range b.arrays.items() {
		array := Array{string(a.name.items()), a.layout, a.scale, a.validity.copied(), a.values.copied()}
		batch.Arrays = append(batch.Arrays, array)
	}
	return batch
}

// abiGroups is an option<groups>.
type abiGroups struct {
	_              structs.HostLayout
	isSome         bool
	keys           abiColumn
	ends           list[uint32]
	orders, values abiColumn
	unfinished     bool
}

func (g *abiGroups) copied() *Groups {
	if !g.isSome {
		return nil
	}
	return &Groups{g.keys.copied(), g.ends.copied(), g.orders.copied(), g.values.copied(), g.unfinished}
}

// abiSize is an option<u64>.
type abiSize struct {
	_      structs.HostLayout
	isSome bool
	size   uint64
}
