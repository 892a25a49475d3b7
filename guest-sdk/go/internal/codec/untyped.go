package codec

import (
	"reflect"
	"time"
	"unsafe"
)

// untyped is the codec of `any`.
var untyped = &Codec{Type: reflect.TypeFor[any](), column: "any"}

// The functions refer to the variable, so they cannot be in its initializer.
func init() {
	untyped.write = func(w *Writer, p unsafe.Pointer) { w.any(*(*any)(p)) }
	untyped.read = func(r *Reader, p unsafe.Pointer) { *(*any)(p) = r.untyped() }
}

func (w *Writer) any(value any) {
	if value == nil {
		w.null()
		return
	}
	w.untyped++
	Of(reflect.TypeOf(value)).writeCopy(w, reflect.ValueOf(value))
	w.untyped--
}

// untyped returns the current item as the Go type that suits it best.
func (r *Reader) untyped() any {
	switch r.kind {
	case kindBool:
		return r.integer != 0
	case kindInt:
		return r.integer
	case kindUint, kindBig:
		return r.bigInt()
	case kindFloat:
		return r.float
	case kindBytes:
		return []byte(r.text)
	case kindText:
		return r.text
	case kindTimestamp:
		return time.Unix(r.integer, r.nanos).UTC()
	case kindDate:
		return Date(r.integer)
	case kindDecimal:
		return r.decimal
	case kindTuple:
		items := []any{}
		for left := r.open(); r.more(&left); {
			items = append(items, r.untyped())
		}
		return items
	case kindMap:
		entries := map[string]any{}
		for left := r.open(); r.more(&left); {
			name := r.string("a map's key")
			r.next()
			entries[name] = r.untyped()
		}
		return entries
	case kindDescending:
		var element Descending[any]
		r.descending(untyped, unsafe.Pointer(&element.Value))
		return element
	}
	return nil
}

// AppendKey appends a key whose type is known only at run time.
func AppendKey(to []byte, key any) []byte {
	return new(Writer).Key(to, untyped, unsafe.Pointer(&key))
}

// AppendValue appends a value whose type is known only at run time.
func AppendValue(to []byte, value any) []byte {
	return new(Writer).Value(to, untyped, unsafe.Pointer(&value))
}

// AppendRow appends a value as the host would give it from a table, with each struct as a map.
func AppendRow(to []byte, row any) []byte {
	w := Writer{data: to, namesFields: true}
	w.any(row)
	return w.data
}

// DecodeKey decodes one key. For many, keep a Reader and the Codec.
func DecodeKey[T any](data string) (key T, err error) {
	err = new(Reader).Key(data, For[T](), unsafe.Pointer(&key))
	return key, err
}

// DecodeValue decodes one value. For many, keep a Reader and the Codec.
func DecodeValue[T any](data string) (value T, err error) {
	err = new(Reader).Value(data, For[T](), unsafe.Pointer(&value))
	return value, err
}
