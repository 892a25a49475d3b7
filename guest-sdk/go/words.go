package shufflebox

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"unsafe"
)

// Words returns the runs of bytes between ASCII white space. It is faster than strings.FieldsSeq, which also splits at
// Unicode's spaces.
func Words(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		const eachByte = 0x0101010101010101
		// The bytes are only read.
		bytes, start := unsafe.Slice(unsafe.StringData(text), len(text)), 0
		for at := 0; at < len(text); at++ {
			if at+8 <= len(bytes) {
				// Each loop iteration is slow in WebAssembly. So go straight to the first of the next 8 bytes that
				// is a space or less, or else to the last of them.
				eight := binary.LittleEndian.Uint64(bytes[at : at+8])
				at += bits.TrailingZeros64((eight-eachByte*(' '+1))&^eight&(eachByte*0x80)|1<<63) >> 3
			}
			if b := text[at]; b == ' ' || b-'\t' <= '\r'-'\t' {
				if at > start && !yield(text[start:at]) {
					return
				}
				start = at + 1
			}
		}
		if start < len(text) {
			yield(text[start:])
		}
	}
}
