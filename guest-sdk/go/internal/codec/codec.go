// Package codec turns Go values into the keys and values of docs/contract.md, and back.
//
// Reflection is used once for each type, to build a [Codec] of closures that reach a value through a pointer. Every
// conversion of an unsafe.Pointer here is sound for one reason: a Codec is only ever given a pointer to its own type,
// and the offsets and sizes come from reflection on that type.
package codec

import (
	"fmt"
	"math/big"
	"reflect"
	"sync"
	"time"
	"unsafe"
)

// Codec writes and reads the values of one Go type.
type Codec struct {
	Type reflect.Type
	// Fields are those of a struct.
	Fields []Field
	// IsFlat is whether a value holds no pointers, so that assigning it copies all of it.
	IsFlat bool

	write func(*Writer, unsafe.Pointer)
	// Decodes the reader's current item, which the caller has already advanced to.
	read       func(*Reader, unsafe.Pointer)
	isTuple    bool
	isNullable bool
	// The codec of what a pointer, a Descending, a slice, an array or a map holds.
	inner *Codec
	// For a scalar, the type of the table column that holds it, such as "int".
	column string
}

var (
	// Guards codecs, since tests run in parallel.
	lock   sync.Mutex
	codecs = map[reflect.Type]*Codec{}
)

// For returns the codec of T. It panics if T cannot be encoded.
func For[T any]() *Codec {
	return Of(reflect.TypeFor[T]())
}

// Of returns the codec of a type. It panics if the type cannot be encoded.
func Of(t reflect.Type) *Codec {
	lock.Lock()
	defer lock.Unlock()
	if c := codecs[t]; c != nil {
		return c
	}
	// New codecs are cached only once all are built, so a panic leaves no unfinished codec behind.
	built := builder{}
	c := built.codec(t)
	for t, c := range built {
		codecs[t] = c
	}
	return c
}

// builder holds the codecs that are being built, so that a type can refer to itself.
type builder map[reflect.Type]*Codec

func (b builder) codec(t reflect.Type) *Codec {
	if t == untyped.Type {
		return untyped
	}
	if c := codecs[t]; c != nil {
		return c
	}
	if c := b[t]; c != nil {
		return c
	}
	c := &Codec{Type: t}
	b[t] = c
	if !c.setSpecial() && !c.setScalar() && !b.setComposite(c) {
		panic(fmt.Errorf("%v cannot be in a key, a value or a row", t))
	}
	return c
}

// setSpecial sets up the codec of a type that has an encoding of its own, whatever it is made of.
func (c *Codec) setSpecial() bool {
	switch c.Type {
	case reflect.TypeFor[Text]():
		c.setString(func(w *Writer, p unsafe.Pointer) { w.text(*(*string)(p)) })
	case reflect.TypeFor[Date]():
		setTyped(c, "date", (*Writer).date, func(r *Reader) Date {
			r.expect(kindDate, c.Type)
			return Date(r.integer)
		})
		c.IsFlat = true
	case reflect.TypeFor[time.Time]():
		setTyped(c, "timestamp", (*Writer).timestamp, func(r *Reader) time.Time {
			r.expect(kindTimestamp, c.Type)
			return time.Unix(r.integer, r.nanos).UTC()
		})
	case reflect.TypeFor[Decimal]():
		setTyped(c, "decimal", (*Writer).decimal, func(r *Reader) Decimal {
			if r.kind == kindInt {
				return NewDecimal(r.integer, 0)
			}
			r.expect(kindDecimal, c.Type)
			return r.decimal
		})
		c.IsFlat = true
	case reflect.TypeFor[big.Int]():
		c.column = "int"
		c.write = func(w *Writer, p unsafe.Pointer) { w.big((*big.Int)(p)) }
		c.read = func(r *Reader, p unsafe.Pointer) { (*big.Int)(p).Set(r.bigInt()) }
	default:
		return false
	}
	return true
}

func setTyped[T any](c *Codec, column string, write func(*Writer, T), read func(*Reader) T) {
	c.column = column
	c.write = func(w *Writer, p unsafe.Pointer) { write(w, *(*T)(p)) }
	c.read = func(r *Reader, p unsafe.Pointer) { *(*T)(p) = read(r) }
}
