package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"time"
	"unicode/utf8"
	"unsafe"
)

const maxDepth = 64

// Writer encodes keys and values. It panics on what the contract cannot hold. The zero value is ready for use.
type Writer struct {
	data  []byte
	isKey bool
	// Whether nothing has been opened yet. A key's outermost tuple is only its elements, end to end.
	isOutermost bool
	// How many tuples, maps and descending elements are open.
	depth int
	// How many nested tuples of a key are open, within the innermost descending element if there is one.
	nesting int
	// How many maps and interfaces are open. Inside one, a string is written as text if it is valid UTF-8, since no Go
	// type says how to read it back.
	untyped int
	// Whether structs are written as maps, as the host writes rows.
	namesFields bool
}

// Key appends the key at p, which must point to a value of c's type.
func (w *Writer) Key(to []byte, c *Codec, p unsafe.Pointer) []byte {
	*w = Writer{data: to, isKey: true, isOutermost: true}
	c.write(w, p)
	return w.data
}

// Value appends the value at p, which must point to a value of c's type.
func (w *Writer) Value(to []byte, c *Codec, p unsafe.Pointer) []byte {
	*w = Writer{data: to}
	c.write(w, p)
	return w.data
}

func (w *Writer) null() {
	switch {
	case !w.isKey:
		w.data = append(w.data, packNil)
	case w.nesting > 0:
		w.data = append(w.data, keyNull, 0xff)
	default:
		w.data = append(w.data, keyNull)
	}
}

func (w *Writer) unit() {
	if !w.isOutermost {
		w.null()
	}
}

func (w *Writer) bool(value bool) {
	code := byte(packFalse)
	if w.isKey {
		code = keyFalse
	}
	if value {
		code++
	}
	w.data = append(w.data, code)
}

func (w *Writer) int(number int64) {
	w.integer(number < 0, uint64(max(number, -number)))
}

func (w *Writer) integer(negative bool, magnitude uint64) {
	if w.isKey {
		w.data = appendKeyInt(w.data, negative, magnitude)
	} else {
		w.data = appendValueInt(w.data, negative, magnitude)
	}
}

func (w *Writer) big(number *big.Int) {
	switch {
	case number.BitLen() > 128:
		panic(errors.New("an integer has more than 128 bits"))
	case w.isKey:
		w.data = appendKeyBig(w.data, number)
	case number.IsInt64():
		w.int(number.Int64())
	case number.IsUint64():
		w.integer(false, number.Uint64())
	default:
		w.data = appendExtension(w.data, extWideInt, number.Append(nil, 10))
	}
}

func (w *Writer) float(number float64) {
	if w.isKey {
		w.data = appendKeyFloat(w.data, number)
		return
	}
	pattern := math.Float64bits(number)
	if math.IsNaN(number) {
		pattern = canonicalNaN
	}
	w.data = binary.BigEndian.AppendUint64(append(w.data, packFloat64), pattern)
}

func (w *Writer) string(content string, isText bool) {
	switch {
	case !w.isKey:
		w.data = appendValueString(w.data, isText, content)
	case isText:
		w.data = appendKeyString(w.data, keyText, content)
	default:
		w.data = appendKeyString(w.data, keyBytes, content)
	}
}

func (w *Writer) text(content string) {
	if !utf8.ValidString(content) {
		panic(fmt.Errorf("%.100q is not UTF-8", content))
	}
	w.string(content, true)
}

func (w *Writer) timestamp(t time.Time) {
	if !w.isKey {
		w.data = appendValueTimestamp(w.data, t.Unix(), uint32(t.Nanosecond()))
		return
	}
	w.data = append(w.data, keyTimestamp)
	w.int(t.Unix())
	w.int(int64(t.Nanosecond()))
}

func (w *Writer) date(d Date) {
	if !w.isKey {
		w.data = appendExtension(w.data, extDate, binary.BigEndian.AppendUint32(make([]byte, 0, 4), uint32(d)))
		return
	}
	w.data = append(w.data, keyDate)
	w.int(int64(d))
}

func (w *Writer) decimal(d Decimal) {
	if !w.isKey {
		w.data = appendExtension(w.data, extDecimal, []byte(d.String()))
		return
	}
	floor, remainder := d.keyParts()
	w.data = appendKeyBig(appendKeyBig(append(w.data, keyDecimal), floor), remainder)
}

func (w *Writer) enter() {
	if w.depth++; w.depth > maxDepth {
		panic(fmt.Errorf("a key or a value is nested more than %d deep", maxDepth))
	}
}

// openTuple starts a tuple of count items. Pass its result to closeTuple.
func (w *Writer) openTuple(count int) (isBare bool) {
	if w.isOutermost {
		w.isOutermost = false
		return true
	}
	w.enter()
	if w.isKey {
		w.data = append(w.data, keyTuple)
		w.nesting++
	} else {
		w.data = appendCount(w.data, packFixArray, packArray16, count)
	}
	return false
}

func (w *Writer) closeTuple(isBare bool) {
	if isBare {
		return
	}
	w.depth--
	if w.isKey {
		w.data = append(w.data, 0)
		w.nesting--
	}
}

func (w *Writer) openMap(count int) {
	if w.isKey {
		panic(errors.New("a key cannot hold a map"))
	}
	w.enter()
	w.untyped++
	w.data = appendCount(w.data, packFixMap, packMap16, count)
}

func (w *Writer) closeMap() {
	w.depth--
	w.untyped--
}

func (w *Writer) descending(inner *Codec, p unsafe.Pointer) {
	if !w.isKey {
		inner.write(w, p)
		return
	}
	w.enter()
	w.data = append(w.data, keyDescending)
	start, nesting := len(w.data), w.nesting
	w.isOutermost, w.nesting = false, 0
	inner.write(w, p)
	w.data = append(w.data, 0)
	invert(w.data[start:])
	w.depth, w.nesting = w.depth-1, nesting
}
