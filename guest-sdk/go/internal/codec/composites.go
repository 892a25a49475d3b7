package codec

import (
	"reflect"
	"slices"
	"strings"
	"unsafe"
)

// setComposite sets up the codec of a type that is made of others.
func (b builder) setComposite(c *Codec) bool {
	switch t := c.Type; {
	case isDescending(t):
		c.inner = b.codec(t.Field(0).Type)
		c.setDescending()
	case t.Kind() == reflect.Struct:
		b.setStruct(c)
	case t.Kind() == reflect.Pointer:
		c.inner = b.codec(t.Elem())
		c.setPointer()
	case (t.Kind() == reflect.Slice || t.Kind() == reflect.Array) && t.Elem().Kind() == reflect.Uint8:
		c.setBytes()
	case t.Kind() == reflect.Slice:
		c.isTuple, c.inner = true, b.codec(t.Elem())
		c.setSlice()
	case t.Kind() == reflect.Array:
		c.isTuple, c.inner = true, b.codec(t.Elem())
		c.setArray()
	case t.Kind() == reflect.Map && t.Key().Kind() == reflect.String:
		c.inner = b.codec(t.Elem())
		c.setMap()
	default:
		return false
	}
	return true
}

// The name is checked too, since a struct that embeds a Descending also has its marker method.
func isDescending(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[interface{ descending() }]()) && strings.HasPrefix(t.Name(), "Descending[")
}

// at returns the settable value that p points to.
func (c *Codec) at(p unsafe.Pointer) reflect.Value {
	return reflect.NewAt(c.Type, p).Elem()
}

// writeCopy writes a value that has no address.
func (c *Codec) writeCopy(w *Writer, value reflect.Value) {
	copied := reflect.New(c.Type)
	copied.Elem().Set(value)
	c.write(w, copied.UnsafePointer())
}

// A Descending has one field, so a pointer to it points to that field too.
func (c *Codec) setDescending() {
	c.IsFlat = c.inner.IsFlat
	c.write = func(w *Writer, p unsafe.Pointer) { w.descending(c.inner, p) }
	c.read = func(r *Reader, p unsafe.Pointer) { r.descending(c.inner, p) }
}

func (c *Codec) setPointer() {
	c.isNullable, c.isTuple = true, c.inner.isTuple
	c.write = func(w *Writer, p unsafe.Pointer) {
		if target := *(*unsafe.Pointer)(p); target != nil {
			c.inner.write(w, target)
		} else {
			w.null()
		}
	}
	c.read = func(r *Reader, p unsafe.Pointer) {
		if r.kind != kindNull {
			target := reflect.New(c.inner.Type).UnsafePointer()
			c.inner.read(r, target)
			*(*unsafe.Pointer)(p) = target
		}
	}
}

// setBytes sets up a slice or an array of bytes.
func (c *Codec) setBytes() {
	isArray := c.Type.Kind() == reflect.Array
	content := func(p unsafe.Pointer) []byte {
		if isArray {
			return unsafe.Slice((*byte)(p), c.Type.Len())
		}
		return *(*[]byte)(p)
	}
	c.column, c.IsFlat = "bytes", isArray
	c.write = func(w *Writer, p unsafe.Pointer) {
		// The string is gone before the bytes can change.
		bytes := content(p)
		w.string(unsafe.String(unsafe.SliceData(bytes), len(bytes)), false)
	}
	c.read = func(r *Reader, p unsafe.Pointer) {
		if isArray {
			if copy(content(p), r.string(c.Type)); len(r.text) != c.Type.Len() {
				r.fail("%d bytes cannot be read as %v", len(r.text), c.Type)
			}
		} else if r.kind != kindNull {
			*(*[]byte)(p) = []byte(r.string(c.Type))
		}
	}
}

func (c *Codec) writeItems(w *Writer, first unsafe.Pointer, count int) {
	isBare, size := w.openTuple(count), c.inner.Type.Size()
	for i := range uintptr(count) {
		c.inner.write(w, unsafe.Add(first, i*size))
	}
	w.closeTuple(isBare)
}

func (c *Codec) setSlice() {
	c.write = func(w *Writer, p unsafe.Pointer) {
		slice := c.at(p)
		c.writeItems(w, slice.UnsafePointer(), slice.Len())
	}
	c.read = func(r *Reader, p unsafe.Pointer) {
		if r.kind == kindNull || !r.expect(kindTuple, c.Type) {
			return
		}
		slice := c.at(p)
		// Each item takes at least a byte, which bounds what a damaged count can ask for.
		slice.Grow(max(0, min(r.count, len(r.data))))
		for i, left := 0, r.open(); r.more(&left); i++ {
			slice.Grow(1)
			slice.SetLen(i + 1)
			c.inner.read(r, slice.Index(i).Addr().UnsafePointer())
		}
	}
}

func (c *Codec) setArray() {
	length, size := c.Type.Len(), c.inner.Type.Size()
	c.IsFlat = c.inner.IsFlat
	c.write = func(w *Writer, p unsafe.Pointer) { c.writeItems(w, p, length) }
	c.read = func(r *Reader, p unsafe.Pointer) {
		c.readItems(r, length, func(i int) { c.inner.read(r, unsafe.Add(p, uintptr(i)*size)) })
	}
}

// readItems reads a tuple that must have exactly count items.
func (c *Codec) readItems(r *Reader, count int, read func(index int)) {
	if !r.expect(kindTuple, c.Type) {
		return
	}
	left := r.open()
	for i := range count {
		if !r.more(&left) {
			r.fail("there are %d fields, and %v has %d", i, c.Type, count)
			return
		}
		read(i)
	}
	if r.more(&left) {
		r.fail("there are more fields than %v has", c.Type)
	}
}

// A map is written in the order of its keys, so that equal maps give equal bytes.
func (c *Codec) setMap() {
	c.write = func(w *Writer, p unsafe.Pointer) {
		entries := c.at(p)
		names := entries.MapKeys()
		slices.SortFunc(names, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		w.openMap(len(names))
		for _, name := range names {
			w.text(name.String())
			c.inner.writeCopy(w, entries.MapIndex(name))
		}
		w.closeMap()
	}
	c.read = func(r *Reader, p unsafe.Pointer) {
		if r.kind == kindNull || !r.expect(kindMap, c.Type) {
			return
		}
		entries := reflect.MakeMap(c.Type)
		for left := r.open(); r.more(&left); {
			name, value := reflect.New(c.Type.Key()).Elem(), reflect.New(c.inner.Type)
			name.SetString(r.string(c.Type.Key()))
			r.next()
			c.inner.read(r, value.UnsafePointer())
			entries.SetMapIndex(name, value.Elem())
		}
		c.at(p).Set(entries)
	}
}
