package shufflebox

// Each unsafe.Pointer in this file points to a value of the type of the codec that it is given to.

import (
	"fmt"
	"io"
	"reflect"
	"unsafe"

	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

// The kinds of record, as the contract names them.
const (
	kindBytes    = "bytes"
	kindKeyValue = "key-value"
	kindPairs    = "pairs"
	kindRows     = "rows"
	kindChunks   = "chunks"
)

var kindNames = map[string]string{
	kindBytes:    "lines (string or []byte)",
	kindKeyValue: "keys and values (KeyValue)",
	kindPairs:    "pairs (Pair)",
	kindRows:     "a table's rows (a struct or map[string]any)",
	kindChunks:   "whole files (io.Reader)",
}

// recordType is how records of the type R are read.
type recordType[R any] struct {
	kind string
	// It returns the function that decodes a batch's records. It is nil for raw files, which span batches.
	decoder func(*host.Batch) func(index int) (R, error)
}

func recordTypeOf[R any]() recordType[R] {
	var typed any
	switch any((*R)(nil)).(type) {
	case *string:
		typed = plainRecords(kindBytes, func(b *host.Batch, i int) string { return b.Values.At(i) })
	case *[]byte:
		typed = plainRecords(kindBytes, func(b *host.Batch, i int) []byte { return []byte(b.Values.At(i)) })
	case *KeyValue:
		typed = plainRecords(kindKeyValue, func(b *host.Batch, i int) KeyValue { return KeyValue{b.Keys.At(i), b.Values.At(i)} })
	case *io.Reader:
		typed = recordType[R]{kind: kindChunks}
	case *map[string]any:
		typed = recordType[R]{kindRows, rowDecoder[R]}
	default:
		if isGeneric[R]("Pair") {
			return recordType[R]{kindPairs, pairDecoder[R]}
		}
		if t := reflect.TypeFor[R](); t.Kind() != reflect.Struct || len(codec.For[R]().Fields) == 0 {
			panic(fmt.Errorf("a record cannot be %v: take a string, []byte, KeyValue, Pair, io.Reader, struct or map[string]any", t))
		}
		return recordType[R]{kindRows, rowDecoder[R]}
	}
	return typed.(recordType[R])
}

// dataset returns how the host reads such records by default. The job or the spec may give another format.
func (r recordType[R]) dataset() dataset {
	switch r.kind {
	case kindBytes:
		return dataset{}
	case kindRows:
		if fields := codec.For[R]().Fields; len(fields) > 0 {
			return dataset{isTable: true, columns: columnsOf(fields)}
		}
		return dataset{isTable: true}
	case kindChunks:
		return dataset{format: "raw"}
	}
	// These kinds have the names of their formats.
	return dataset{format: r.kind}
}

func plainRecords[R any](kind string, at func(*host.Batch, int) R) recordType[R] {
	return recordType[R]{kind, func(batch *host.Batch) func(int) (R, error) {
		return func(index int) (R, error) { return at(batch, index), nil }
	}}
}

func pairDecoder[R any](batch *host.Batch) func(int) (R, error) {
	d := newDecoder[R]()
	key, value, pair := d.codec.Fields[0], d.codec.Fields[1], unsafe.Pointer(&d.item)
	return func(index int) (R, error) {
		d.item = *new(R)
		if err := d.reader.Key(batch.Keys.At(index), key.Codec, unsafe.Add(pair, key.Offset)); err != nil {
			return d.item, fmt.Errorf("the key: %w", err)
		}
		if err := d.reader.Value(batch.Values.At(index), value.Codec, unsafe.Add(pair, value.Offset)); err != nil {
			return d.item, fmt.Errorf("the value: %w", err)
		}
		return d.item, nil
	}
}

func rowDecoder[R any](batch *host.Batch) func(int) (R, error) {
	d := newDecoder[R]()
	if batch.Values.Len() > 0 {
		return func(index int) (R, error) { return d.value(batch.Values.At(index)) }
	}
	table := codec.NewTable(d.codec, batch.Arrays)
	return func(index int) (R, error) {
		d.item = *new(R)
		err := table.Row(index, unsafe.Pointer(&d.item))
		return d.item, err
	}
}

// decoder decodes values of one type without allocating for each.
type decoder[T any] struct {
	codec  *codec.Codec
	reader codec.Reader
	item   T
}

func newDecoder[T any]() *decoder[T] {
	return &decoder[T]{codec: codec.For[T]()}
}

func (d *decoder[T]) key(encoded string) (T, error) {
	d.item = *new(T)
	err := d.reader.Key(encoded, d.codec, unsafe.Pointer(&d.item))
	return d.item, err
}

func (d *decoder[T]) value(encoded string) (T, error) {
	d.item = *new(T)
	err := d.reader.Value(encoded, d.codec, unsafe.Pointer(&d.item))
	return d.item, err
}
