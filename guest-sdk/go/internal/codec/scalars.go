package codec

import (
	"reflect"
	"unicode/utf8"
	"unsafe"
)

// setScalar sets up the codec of a boolean, a number or a string.
func (c *Codec) setScalar() bool {
	switch c.Type.Kind() {
	case reflect.String:
		c.setString(func(w *Writer, p unsafe.Pointer) {
			content := *(*string)(p)
			w.string(content, w.untyped > 0 && utf8.ValidString(content))
		})
		return true
	case reflect.Bool:
		setTyped(c, "bool", (*Writer).bool, func(r *Reader) bool { return r.expect(kindBool, c.Type) && r.integer != 0 })
	case reflect.Int:
		setInteger[int](c)
	case reflect.Int8:
		setInteger[int8](c)
	case reflect.Int16:
		setInteger[int16](c)
	case reflect.Int32:
		setInteger[int32](c)
	case reflect.Int64:
		setInteger[int64](c)
	case reflect.Uint:
		setInteger[uint](c)
	case reflect.Uint8:
		setInteger[uint8](c)
	case reflect.Uint16:
		setInteger[uint16](c)
	case reflect.Uint32:
		setInteger[uint32](c)
	case reflect.Uint64:
		setInteger[uint64](c)
	case reflect.Float32:
		setFloat[float32](c)
	case reflect.Float64:
		setFloat[float64](c)
	default:
		return false
	}
	c.IsFlat = true
	return true
}

func (c *Codec) setString(write func(*Writer, unsafe.Pointer)) {
	c.column, c.write = "text", write
	c.read = func(r *Reader, p unsafe.Pointer) { *(*string)(p) = r.string(c.Type) }
}

func setInteger[T int | int8 | int16 | int32 | int64 | uint | uint8 | uint16 | uint32 | uint64](c *Codec) {
	c.column = "int"
	c.write = func(w *Writer, p unsafe.Pointer) {
		if number := *(*T)(p); number < 0 {
			w.integer(true, -uint64(number))
		} else {
			w.integer(false, uint64(number))
		}
	}
	c.read = func(r *Reader, p unsafe.Pointer) {
		number, isNegative := T(r.integer), r.kind == kindInt && r.integer < 0
		if (r.kind != kindInt && r.kind != kindUint) || int64(number) != r.integer || (number < 0) != isNegative {
			r.notInteger(c.Type)
		}
		*(*T)(p) = number
	}
}

func (r *Reader) notInteger(wanted reflect.Type) {
	if r.kind == kindInt || r.kind == kindUint || r.kind == kindBig {
		r.fail("%s does not fit %v", r.bigInt().Text(10), wanted)
	} else {
		r.mismatch(wanted)
	}
}

func setFloat[T float32 | float64](c *Codec) {
	c.column = "float"
	c.write = func(w *Writer, p unsafe.Pointer) { w.float(float64(*(*T)(p))) }
	c.read = func(r *Reader, p unsafe.Pointer) {
		if r.kind == kindInt {
			*(*T)(p) = T(r.integer)
		} else if r.expect(kindFloat, c.Type) {
			*(*T)(p) = T(r.float)
		}
	}
}
