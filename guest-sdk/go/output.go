package shufflebox

import (
	"slices"

	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

const (
	batchBytes = 128 << 10
	// With more named outputs or counters than this, everything is flushed early, so the host can enforce its limits.
	maxBuffers = 64
)

// output buffers all that a task gives the host: its pairs, its named outputs' pairs and its counts.
//
// Between begin and commit nothing goes to the host, so that rollBack can undo a record that is skipped.
type output struct {
	host  host.Host
	main  buffer
	named []*buffer
	// In the order of their first use.
	counters      []counter
	inTransaction bool
}

// buffer is the pairs for one output that the host has not been given yet.
type buffer struct {
	host.Pairs
	name string
	// How many pairs it had at the start of the transaction.
	committed int
}

// counter is what has been added to a counter since the host was last told.
type counter struct {
	name              string
	amount, committed int64
	// A counter that only a skipped record has used must not appear, not even as 0.
	isCommitted bool
}

func (b *buffer) isFull() bool {
	// Empty items take room too, in the lists of their ends.
	return len(b.Keys.Data)+len(b.Orders.Data)+len(b.Folders.Data)+len(b.Values.Data)+8*b.Keys.Len() >= batchBytes
}

func (b *buffer) truncate(pairs int) {
	b.Keys.Truncate(pairs)
	b.Orders.Truncate(pairs)
	b.Folders.Truncate(pairs)
	b.Values.Truncate(pairs)
	b.Partitions = b.Partitions[:min(pairs, len(b.Partitions))]
}

// endPair flushes the main buffer if it is full and no transaction is open. Call it after adding each pair.
func (o *output) endPair() {
	if !o.inTransaction && o.main.isFull() {
		o.flushMain()
	}
}

func (o *output) emitTo(name, folders string, key, value any) {
	index := slices.IndexFunc(o.named, func(b *buffer) bool { return b.name == name })
	if index < 0 {
		index, o.named = len(o.named), append(o.named, &buffer{name: name})
	}
	b := o.named[index]
	b.Keys.Data, b.Values.Data = codec.AppendKey(b.Keys.Data, key), codec.AppendValue(b.Values.Data, value)
	b.Keys.End()
	b.Values.End()
	b.Folders.Add(folders)
	o.flushIfFull()
}

func (o *output) count(name string, amount int64) {
	for i := range o.counters {
		if o.counters[i].name == name {
			o.counters[i].amount += amount
			return
		}
	}
	o.counters = append(o.counters, counter{name: name, amount: amount})
	o.flushIfFull()
}

func (o *output) begin() {
	o.inTransaction = true
	o.main.committed = o.main.Keys.Len()
	for _, b := range o.named {
		b.committed = b.Keys.Len()
	}
	for i := range o.counters {
		c := &o.counters[i]
		c.committed, c.isCommitted = c.amount, true
	}
}

func (o *output) commit() {
	o.inTransaction = false
	o.flushIfFull()
}

func (o *output) rollBack() {
	o.inTransaction = false
	o.main.truncate(o.main.committed)
	for _, b := range o.named {
		b.truncate(b.committed)
	}
	o.named = slices.DeleteFunc(o.named, func(b *buffer) bool { return b.Keys.Len() == 0 })
	o.counters = slices.DeleteFunc(o.counters, func(c counter) bool { return !c.isCommitted })
	for i := range o.counters {
		o.counters[i].amount = o.counters[i].committed
	}
}

func (o *output) flushIfFull() {
	if o.inTransaction {
		return
	}
	if len(o.named) > maxBuffers || len(o.counters) > maxBuffers {
		o.flush()
	}
	o.endPair()
	for _, b := range o.named {
		if b.isFull() {
			o.flushNamed(b)
		}
	}
}

func (o *output) flushMain() {
	if o.main.Keys.Len() > 0 {
		o.host.Emit(&o.main.Pairs)
		o.main.truncate(0)
	}
}

func (o *output) flushNamed(b *buffer) {
	if b.Keys.Len() > 0 {
		o.host.EmitTo(validUTF8(b.name), &b.Pairs)
		b.truncate(0)
	}
}

func (o *output) flush() {
	o.flushMain()
	for _, b := range o.named {
		o.flushNamed(b)
	}
	for _, c := range o.counters {
		o.host.Count(validUTF8(c.name), c.amount)
	}
	o.named, o.counters = nil, nil
}
