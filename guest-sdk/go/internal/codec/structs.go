package codec

import (
	"fmt"
	"slices"
	"strings"
	"unsafe"
)

// Field is a field of a struct, exported or not.
type Field struct {
	// Name and DeclaredType are from the tag `column:"NAME,TYPE"`. Name defaults to the field's Go name.
	Name, DeclaredType string
	Codec              *Codec
	Offset             uintptr
}

// Tagged returns a copy of the field with the name and type from a tag of the form NAME or NAME,TYPE.
func (f Field) Tagged(tag string) Field {
	name, declared, _ := strings.Cut(tag, ",")
	if name != "" {
		f.Name = name
	}
	if declared != "" {
		f.DeclaredType = strings.TrimSpace(declared)
	}
	return f
}

// A struct is a tuple of its fields, except that one with no fields is the unit.
func (b builder) setStruct(c *Codec) {
	c.isTuple, c.IsFlat = true, true
	for i := range c.Type.NumField() {
		field := c.Type.Field(i)
		tag := field.Tag.Get("column")
		if tag == "-" || field.Name == "_" {
			// Assigning the struct would keep this field, where encoding drops it.
			c.IsFlat = false
			continue
		}
		inner := b.codec(field.Type)
		c.IsFlat = c.IsFlat && inner.IsFlat
		c.Fields = append(c.Fields, Field{Name: field.Name, Codec: inner, Offset: field.Offset}.Tagged(tag))
	}
	c.write, c.read = c.writeStruct, c.readStruct
	if len(c.Fields) == 0 {
		c.write = func(w *Writer, _ unsafe.Pointer) { w.unit() }
		c.read = func(r *Reader, _ unsafe.Pointer) { r.untyped() }
	}
}

func (c *Codec) writeStruct(w *Writer, p unsafe.Pointer) {
	if w.namesFields {
		w.openMap(len(c.Fields))
		for _, field := range c.Fields {
			w.text(field.Name)
			field.Codec.write(w, unsafe.Add(p, field.Offset))
		}
		w.closeMap()
		return
	}
	isBare := w.openTuple(len(c.Fields))
	for i := range c.Fields {
		field := &c.Fields[i]
		field.Codec.write(w, unsafe.Add(p, field.Offset))
	}
	w.closeTuple(isBare)
}

func (c *Codec) readStruct(r *Reader, p unsafe.Pointer) {
	if r.kind == kindMap {
		c.readNamedFields(r, p)
		return
	}
	c.readItems(r, len(c.Fields), func(i int) {
		field := &c.Fields[i]
		field.Codec.read(r, unsafe.Add(p, field.Offset))
	})
}

// readNamedFields reads a map into a struct, like a table's row: unknown names are skipped, and missing ones are null.
func (c *Codec) readNamedFields(r *Reader, p unsafe.Pointer) {
	found := make([]bool, len(c.Fields))
	for left := r.open(); r.more(&left); {
		index := findColumn(c.Fields, func(field Field) string { return field.Name }, r.string("a field's name"))
		if r.next(); index < 0 || found[index] {
			r.untyped()
			continue
		}
		found[index] = true
		c.Fields[index].read(r, p)
	}
	for index := range c.Fields {
		if !found[index] && r.err == nil {
			r.kind = kindNull
			c.Fields[index].read(r, p)
		}
	}
}

// read reads the current item into the field of the struct at p, and names the column in any error.
func (f *Field) read(r *Reader, p unsafe.Pointer) {
	if f.Codec.read(r, unsafe.Add(p, f.Offset)); r.err != nil {
		r.err = fmt.Errorf("the column %q: %w", f.Name, r.err)
	}
}

// findColumn returns the index of the column with exactly this name, or else with this name in another case, or else -1.
func findColumn[C any](columns []C, nameOf func(C) string, name string) int {
	if index := slices.IndexFunc(columns, func(column C) bool { return nameOf(column) == name }); index >= 0 {
		return index
	}
	return slices.IndexFunc(columns, func(column C) bool { return strings.EqualFold(nameOf(column), name) })
}
