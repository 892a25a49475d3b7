package codec

import (
	"fmt"
	"math"
	"math/big"
	"strings"
	"unsafe"
)

// kind is the type of an encoded item.
type kind uint8

const (
	kindNull kind = iota
	kindBool
	kindInt
	kindUint
	kindBig
	kindFloat
	kindBytes
	kindText
	kindTimestamp
	kindDate
	kindDecimal
	kindTuple
	kindMap
	kindDescending
)

var kindNames = [...]string{
	"null", "a boolean", "an integer", "an integer", "an integer", "a float", "bytes", "text", "a timestamp", "a date",
	"a decimal", "a tuple", "a map", "a descending element",
}

// A tuple in a key does not say how many items it has. One of these stands for its count.
const (
	untilTerminator = -1
	untilEnd        = -2
)

// item is the item that was read last. Its kind says which of the other fields hold it.
type item struct {
	kind kind
	// A boolean, an integer, the bits of a kindUint, a date's days or a timestamp's seconds.
	integer int64
	nanos   int64
	big     *big.Int
	float   float64
	text    string
	decimal Decimal
	// The number of a tuple's items or a map's entries. They are still to be read.
	count int
}

// Reader decodes keys, values and cells of tables. The strings that it gives share the memory of its input.
// The zero value is ready for use.
type Reader struct {
	item
	// What is left to read. The first error empties it, which ends every loop.
	data  string
	err   error
	isKey bool
	// How many nested tuples of a key are open. See Writer.nesting.
	nesting int
}

// Key decodes a key into p, which must point to a zero value of c's type.
func (r *Reader) Key(data string, c *Codec, p unsafe.Pointer) error {
	r.data, r.err, r.isKey, r.nesting = data, nil, true, 0
	switch {
	case c.isNullable && data == "\x00":
		r.next()
	case c.isTuple, c == untyped && !isOneElement(data):
		r.kind, r.count = kindTuple, untilEnd
	default:
		r.next()
	}
	return r.finish(c, p)
}

func isOneElement(key string) bool {
	r := Reader{data: key, isKey: true}
	r.next()
	r.untyped()
	return r.err == nil && r.data == ""
}

// Value decodes a value into p, which must point to a zero value of c's type.
func (r *Reader) Value(data string, c *Codec, p unsafe.Pointer) error {
	r.data, r.err, r.isKey = data, nil, false
	r.next()
	return r.finish(c, p)
}

func (r *Reader) finish(c *Codec, p unsafe.Pointer) error {
	c.read(r, p)
	if r.data != "" {
		r.fail("there are more fields than %v has", c.Type)
	}
	return r.err
}

func (r *Reader) next() {
	if r.isKey {
		r.nextKeyElement()
	} else {
		r.nextValueItem()
	}
}

func (r *Reader) fail(format string, arguments ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, arguments...)
	}
	r.data = ""
}

// expect records an error unless the current item has this kind, and reports whether the reader is free of errors.
func (r *Reader) expect(kind kind, wanted any) bool {
	if r.kind != kind {
		r.mismatch(wanted)
	}
	return r.err == nil
}

func (r *Reader) mismatch(wanted any) {
	if r.kind == kindNull {
		r.fail("null cannot be read as %v: use a pointer", wanted)
	} else {
		r.fail("%s cannot be read as %v", kindNames[r.kind], wanted)
	}
}

func (r *Reader) take(size int) string {
	if size > len(r.data) {
		r.fail("a key or a value ends too soon")
		return ""
	}
	taken := r.data[:size]
	r.data = r.data[size:]
	return taken
}

// number reads a big-endian number of up to 8 bytes.
func (r *Reader) number(size int) (number uint64) {
	for _, b := range []byte(r.take(size)) {
		number = number<<8 | uint64(b)
	}
	return number
}

func (r *Reader) setUint(number uint64) {
	r.kind, r.integer = kindInt, int64(number)
	if number > math.MaxInt64 {
		r.kind = kindUint
	}
}

func (r *Reader) setBig(number *big.Int) {
	r.kind, r.big = kindBig, number
}

// bigInt returns the item, which must be an integer of any size.
func (r *Reader) bigInt() *big.Int {
	switch r.kind {
	case kindUint:
		return new(big.Int).SetUint64(uint64(r.integer))
	case kindBig:
		return r.big
	}
	r.expect(kindInt, "an integer")
	return big.NewInt(r.integer)
}

// string returns the item, which must be text or bytes.
func (r *Reader) string(wanted any) string {
	if r.kind != kindText && r.kind != kindBytes {
		r.mismatch(wanted)
	}
	return r.text
}

// open starts reading the items of a tuple or a map. Pass its result to r.more.
func (r *Reader) open() (left int) {
	if r.count == untilTerminator {
		r.nesting++
	}
	return r.count
}

// more reads the next item of an open tuple, or the next name of an open map, if there is one.
func (r *Reader) more(left *int) bool {
	switch {
	case r.err != nil, *left == 0, *left == untilEnd && r.data == "":
		return false
	case *left == untilTerminator && strings.HasPrefix(r.data, "\x00") && !strings.HasPrefix(r.data, "\x00\xff"):
		r.data, *left = r.data[1:], 0
		r.nesting--
		return false
	case *left > 0:
		*left--
	}
	r.next()
	return r.err == nil
}

// descending reads the element within a descending one. Any other item is read as it is.
func (r *Reader) descending(inner *Codec, p unsafe.Pointer) {
	if r.kind != kindDescending {
		inner.read(r, p)
		return
	}
	// The element's end is known only once it is read, so all the remaining bytes are inverted.
	rest, nesting := r.data, r.nesting
	r.data, r.nesting = string(invert([]byte(rest))), 0
	r.next()
	inner.read(r, p)
	r.take(1)
	r.data, r.nesting = rest[len(rest)-len(r.data):], nesting
}
