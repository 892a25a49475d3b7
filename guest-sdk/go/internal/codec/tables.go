package codec

// This file has the types of tables' columns, and reads rows from the host's arrays.

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"strings"
	"unsafe"

	"shufflebox/internal/host"
)

// ColumnType returns the type of the field's column, as the contract spells it. It panics if there is none.
func (f Field) ColumnType() string {
	return f.columnType(0)
}

func (f Field) columnType(depth int) string {
	c := f.Codec
	inner := func() string { return Field{Name: f.Name, Codec: c.inner}.columnType(depth + 1) }
	switch kind := c.Type.Kind(); {
	case f.DeclaredType != "":
		return f.DeclaredType
	case depth > maxDepth:
		panic(fmt.Errorf("%v holds itself, so it cannot be a column", c.Type))
	case c.column == "decimal":
		panic(fmt.Errorf(`the column %q needs its digits and scale, as in "%[1]s,decimal(12,2)"`, f.Name))
	case c.column != "":
		return c.column
	case kind == reflect.Slice, kind == reflect.Array:
		return "list<" + inner() + ">"
	case kind == reflect.Map:
		return "map<" + inner() + ">"
	case c.inner != nil:
		return inner()
	case len(c.Fields) == 0:
		return "any"
	}
	members := make([]string, len(c.Fields))
	for i, field := range c.Fields {
		members[i] = field.Name + ":" + field.columnType(depth+1)
	}
	return "struct<" + strings.Join(members, ",") + ">"
}

// OutputFields returns the columns that a key or a value fills: a struct's fields, an array's items, or else itself.
// Only a struct's fields have names.
func (c *Codec) OutputFields(isKey bool) []Field {
	switch kind := c.Type.Kind(); {
	case kind == reflect.Pointer, !isKey && isDescending(c.Type):
		return c.inner.OutputFields(isKey)
	case c.isTuple && kind == reflect.Struct:
		return c.Fields
	case c.isTuple && kind == reflect.Array:
		items := make([]Field, c.Type.Len())
		for i := range items {
			items[i].Codec = c.inner
		}
		return items
	}
	return []Field{{Codec: c}}
}

// Table reads the rows of one batch.
type Table struct {
	reader Reader
	codec  *Codec
	// For a struct, the array of each field, or nil where the batch has none. For a map, all the arrays.
	arrays []*host.Array
}

// NewTable prepares to read a batch's arrays as c's type, which is a struct or map[string]any.
func NewTable(c *Codec, arrays []host.Array) *Table {
	t := &Table{codec: c}
	if c.Type.Kind() == reflect.Map {
		for i := range arrays {
			t.arrays = append(t.arrays, &arrays[i])
		}
	}
	for _, field := range c.Fields {
		var array *host.Array
		if i := findColumn(arrays, func(array host.Array) string { return array.Name }, field.Name); i >= 0 {
			array = &arrays[i]
		}
		t.arrays = append(t.arrays, array)
	}
	return t
}

// Row decodes a row into p, which must point to a zero value of the table's type.
func (t *Table) Row(row int, p unsafe.Pointer) error {
	r := &t.reader
	r.err = nil
	if t.codec.Type.Kind() == reflect.Map {
		cells := make(map[string]any, len(t.arrays))
		for _, array := range t.arrays {
			r.cell(array, row)
			cells[array.Name] = r.untyped()
		}
		*(*map[string]any)(p) = cells
		return r.err
	}
	for i := 0; i < len(t.arrays) && r.err == nil; i++ {
		r.cell(t.arrays[i], row)
		t.codec.Fields[i].read(r, p)
	}
	return r.err
}

// cell makes a row's value in an array the current item.
func (r *Reader) cell(array *host.Array, row int) {
	if array == nil || (len(array.Validity) > 0 && array.Validity[row/8]>>(row%8)&1 == 0) {
		r.kind = kindNull
		return
	}
	data, little := array.Values.Data, binary.LittleEndian
	switch array.Layout {
	case host.LayoutBool:
		r.kind, r.integer = kindBool, int64(data[row])
	case host.LayoutInt:
		r.kind, r.integer = kindInt, int64(little.Uint64(data[8*row:]))
	case host.LayoutFloat:
		r.kind, r.float = kindFloat, math.Float64frombits(little.Uint64(data[8*row:]))
	case host.LayoutDecimal:
		low, high := little.Uint64(data[16*row:]), little.Uint64(data[16*row+8:])
		r.kind, r.decimal = kindDecimal, Decimal{int64(high), low, array.Scale}
	case host.LayoutDate:
		r.kind, r.integer = kindDate, int64(int32(little.Uint32(data[4*row:])))
	case host.LayoutTimestamp:
		seconds, nanos := little.Uint64(data[12*row:]), little.Uint32(data[12*row+8:])
		r.kind, r.integer, r.nanos = kindTimestamp, int64(seconds), int64(nanos)
	case host.LayoutText:
		r.kind, r.text = kindText, array.Values.At(row)
	case host.LayoutBytes:
		r.kind, r.text = kindBytes, array.Values.At(row)
	default:
		r.data = array.Values.At(row)
		r.next()
	}
}
