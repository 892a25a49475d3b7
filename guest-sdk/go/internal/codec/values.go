package codec

// This file has the encoding of values, which is MessagePack.

import (
	"encoding/binary"
	"math"
	"math/big"
	"math/bits"
)

// The first byte of each kind of item. Where a kind has several sizes, their codes count up from the one listed.
const (
	packFixMap   = 0x80
	packFixArray = 0x90
	packFixText  = 0xa0
	packNil      = 0xc0
	packFalse    = 0xc2
	packTrue     = 0xc3
	packBytes8   = 0xc4
	packExt8     = 0xc7
	packFloat32  = 0xca
	packFloat64  = 0xcb
	packUint8    = 0xcc
	packInt8     = 0xd0
	packFixExt1  = 0xd4
	packText8    = 0xd9
	packArray16  = 0xdc
	packMap16    = 0xde
	packNegative = 0xe0
)

// The types of extensions.
const (
	extTimestamp = 0xff
	extDate      = 1
	extDecimal   = 2
	extWideInt   = 3
)

// appendSized appends a number in 1, 2, 4 or 8 bytes, after the code for that size. The number needs `width` bits.
func appendSized(to []byte, smallestCode byte, number uint64, width int) []byte {
	switch {
	case width <= 8:
		return append(to, smallestCode, byte(number))
	case width <= 16:
		return binary.BigEndian.AppendUint16(append(to, smallestCode+1), uint16(number))
	case width <= 32:
		return binary.BigEndian.AppendUint32(append(to, smallestCode+2), uint32(number))
	}
	return binary.BigEndian.AppendUint64(append(to, smallestCode+3), number)
}

func appendValueInt(to []byte, negative bool, magnitude uint64) []byte {
	switch {
	case !negative && magnitude < packFixMap:
		return append(to, byte(magnitude))
	case !negative:
		return appendSized(to, packUint8, magnitude, bits.Len64(magnitude))
	case magnitude <= 32:
		return append(to, byte(-magnitude))
	}
	return appendSized(to, packInt8, -magnitude, bits.Len64(magnitude-1)+1)
}

func appendValueString(to []byte, isText bool, content string) []byte {
	switch length := uint64(len(content)); {
	case !isText:
		to = appendSized(to, packBytes8, length, bits.Len64(length))
	case length < 32:
		to = append(to, packFixText|byte(length))
	default:
		to = appendSized(to, packText8, length, bits.Len64(length))
	}
	return append(to, content...)
}

// appendCount appends the header of an array or a map, which have no form with a count of 8 bits.
func appendCount(to []byte, fixCode, code16 byte, count int) []byte {
	if count < 16 {
		return append(to, fixCode|byte(count))
	}
	return appendSized(to, code16-1, uint64(count), max(16, bits.Len(uint(count))))
}

func appendExtension(to []byte, kind byte, content []byte) []byte {
	if size := uint(len(content)); size <= 16 && bits.OnesCount(size) == 1 {
		to = append(to, packFixExt1+byte(bits.TrailingZeros(size)))
	} else {
		to = append(to, packExt8, byte(size))
	}
	return append(append(to, kind), content...)
}

func appendValueTimestamp(to []byte, seconds int64, nanos uint32) []byte {
	content := make([]byte, 0, 12)
	switch {
	case seconds>>32 == 0 && nanos == 0:
		content = binary.BigEndian.AppendUint32(content, uint32(seconds))
	case seconds>>34 == 0:
		content = binary.BigEndian.AppendUint64(content, uint64(nanos)<<34|uint64(seconds))
	default:
		content = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(content, nanos), uint64(seconds))
	}
	return appendExtension(to, extTimestamp, content)
}

// nextValueItem reads an item into r.item. Of an array or a map it reads only the header.
func (r *Reader) nextValueItem() {
	switch code := int(r.number(1)); {
	case code < packFixMap, code >= packNegative:
		r.kind, r.integer = kindInt, int64(int8(code))
	case code < packFixArray:
		r.kind, r.count = kindMap, code-packFixMap
	case code < packFixText:
		r.kind, r.count = kindTuple, code-packFixArray
	case code < packNil:
		r.kind, r.text = kindText, r.take(code-packFixText)
	case code == packNil:
		r.kind = kindNull
	case code < packFalse:
		r.fail("a value is not MessagePack")
	case code <= packTrue:
		r.kind, r.integer = kindBool, int64(code-packFalse)
	case code < packExt8:
		r.kind, r.text = kindBytes, r.take(r.length(code-packBytes8))
	case code < packFloat32:
		r.extension(r.length(code - packExt8))
	case code == packFloat32:
		r.kind, r.float = kindFloat, float64(math.Float32frombits(uint32(r.number(4))))
	case code == packFloat64:
		r.kind, r.float = kindFloat, math.Float64frombits(r.number(8))
	case code < packInt8:
		r.setUint(r.number(1 << (code - packUint8)))
	case code < packFixExt1:
		size := 1 << (code - packInt8)
		r.kind, r.integer = kindInt, int64(r.number(size))<<(64-8*size)>>(64-8*size)
	case code < packText8:
		r.extension(1 << (code - packFixExt1))
	case code < packArray16:
		r.kind, r.text = kindText, r.take(r.length(code-packText8))
	case code < packMap16:
		r.kind, r.count = kindTuple, r.length(code-packArray16+1)
	default:
		r.kind, r.count = kindMap, r.length(code-packMap16+1)
	}
}

// length reads a length field that is 2^exponent bytes wide.
func (r *Reader) length(exponent int) int {
	return int(r.number(1 << exponent))
}

func (r *Reader) extension(size int) {
	switch kind := r.number(1); {
	case kind == extTimestamp && size == 12:
		r.kind, r.nanos, r.integer = kindTimestamp, int64(r.number(4)), int64(r.number(8))
	case kind == extTimestamp && (size == 4 || size == 8):
		both := r.number(size)
		r.kind, r.nanos, r.integer = kindTimestamp, int64(both>>34), int64(both&(1<<34-1))
	case kind == extDate && size == 4:
		r.kind, r.integer = kindDate, int64(int32(r.number(4)))
	case kind == extDecimal:
		number, err := ParseDecimal(r.take(size))
		if r.kind, r.decimal = kindDecimal, number; err != nil {
			r.fail("%v", err)
		}
	case kind == extWideInt:
		if number, ok := new(big.Int).SetString(r.take(size), 10); ok {
			r.setBig(number)
		} else {
			r.fail("an integer beyond 64 bits is not in digits")
		}
	default:
		r.fail("a value has an unknown extension: type %d, of %d bytes", kind, size)
	}
}
