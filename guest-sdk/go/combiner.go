package shufflebox

import (
	"unsafe"

	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

// copier copies a value that has pointers, by encoding and decoding it. The combining table cannot keep the original:
// the mapper may change it, and a string in it may keep a whole batch of input alive.
type copier[V any] struct {
	codec   *codec.Codec
	writer  codec.Writer
	reader  codec.Reader
	encoded []byte
	// The value that the codec reads and writes through an unsafe.Pointer. Its type is the codec's, so that is sound.
	value V
	// The estimated memory of all copies so far. It assumes that a combined value is no larger than its inputs.
	bytes int
}

func (c *copier[V]) copy(value V) V {
	// A byte of MessagePack may become a word, and each allocation is rounded up.
	const growth, overhead = 8, 32
	c.value = value
	c.encoded = c.writer.Value(c.encoded[:0], c.codec, unsafe.Pointer(&c.value))
	c.bytes += growth*len(c.encoded) + overhead
	c.value = *new(V)
	err := c.reader.Value(string(c.encoded), c.codec, unsafe.Pointer(&c.value))
	return must(c.value, err)
}

// combineGroups merges each key's values into one, when the host has sorted them.
func combineGroups[V any](task *Task, groups *host.Groups, combine func(a, b V) V) (merged host.Column) {
	values, writer, total, next := newDecoder[V](), new(codec.Writer), new(V), 0
	task.function = combine
	for group, end := range groups.Ends {
		task.item = group
		if next+1 == int(end) {
			merged.Add(groups.Values.At(next))
			next++
			continue
		}
		*total = must(values.value(groups.Values.At(next)))
		for next++; next < int(end); next++ {
			*total = combine(*total, must(values.value(groups.Values.At(next))))
		}
		// The codec is that of V.
		merged.Data = writer.Value(merged.Data, values.codec, unsafe.Pointer(total))
		merged.End()
	}
	task.item = host.NoItem
	return merged
}
