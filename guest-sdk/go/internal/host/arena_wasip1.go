package host

// This file gives the host memory for the lists that it hands over.
//
// While a component allocates for the host it may call no import, and Go's allocator does: it reads the clock
// whenever it starts or helps the collector. So those lists go to an arena outside Go's heap, and are copied from there.

import "unsafe"

// The arena's memory must come from the runtime, which assumes that nothing else grows linear memory.
//
//go:linkname sbrk runtime.sbrk
func sbrk(size uintptr) unsafe.Pointer

const firstChunkBytes = 512 << 10

// chunk is a range of linear memory, which is in use from its start up to next.
type chunk struct {
	start, next, end uintptr
}

var arena struct {
	// Each chunk is at least as large as all before it together, so 16 can cover the address space.
	chunks   [16]chunk
	count    int
	capacity uintptr
	// False until the first reset. Before that, only WASI's adapter allocates, as the runtime starts. The adapter keeps
	// its memory for good, so that memory must not come from the arena.
	isOpen bool
}

// The host only asks for new memory, so there is nothing old to move.
//
//go:wasmexport cabi_realloc
func allocate(_, _, alignment, size uintptr) uintptr {
	if !arena.isOpen {
		return uintptr(sbrk(size))
	}
	for i := range arena.count {
		chunk := &arena.chunks[i]
		if address := (chunk.next + alignment - 1) &^ (alignment - 1); address+size <= chunk.end {
			chunk.next = address + size
			return address
		}
	}
	// The runtime hands out whole pages, which suit any alignment.
	capacity := max(size, arena.capacity, firstChunkBytes)
	address := uintptr(sbrk(capacity))
	if address == 0 {
		panic("out of memory")
	}
	arena.chunks[arena.count] = chunk{address, address + size, address + capacity}
	arena.count++
	arena.capacity += capacity
	return address
}

func init() {
	resetArena()
}

// resetArena frees all that is in the arena. Call it just before each call during which the host allocates.
//
// Its large frame makes the stack grow now if it is nearly full. Growing within allocate could read the clock too.
//
//go:noinline
func resetArena() byte {
	var headroom [1024]byte
	for i := range arena.count {
		arena.chunks[i].next = arena.chunks[i].start
	}
	arena.isOpen = true
	return headroom[arena.count]
}
