// Package host is the boundary between a job and what runs it: the interfaces in wit/, in Go's types.
//
// In a component the other side is Shufflebox. In `go test` it is the package shuffleboxtest.
package host

import "unsafe"

// Column is byte strings laid end to end.
type Column struct {
	Data []byte
	Ends []uint32
}

// Len returns the number of items.
func (c *Column) Len() int {
	return len(c.Ends)
}

// At returns an item without copying it. That is sound only for a column that the host gave, which never changes.
func (c *Column) At(index int) string {
	start := uint32(0)
	if index > 0 {
		start = c.Ends[index-1]
	}
	item := c.Data[start:c.Ends[index]]
	return unsafe.String(unsafe.SliceData(item), len(item))
}

// End makes an item of what was appended to Data since the last one.
func (c *Column) End() {
	c.Ends = append(c.Ends, uint32(len(c.Data)))
}

// Add appends an item.
func (c *Column) Add(item string) {
	c.Data = append(c.Data, item...)
	c.End()
}

// Truncate keeps at most the first count items.
func (c *Column) Truncate(count int) {
	c.Ends = c.Ends[:min(count, len(c.Ends))]
	if len(c.Ends) == 0 {
		c.Data = c.Data[:0]
	} else {
		c.Data = c.Data[:c.Ends[len(c.Ends)-1]]
	}
}

// Layout says what an Array's values are.
type Layout uint8

// The layouts of wit/tables/tables.wit, in its order.
const (
	LayoutBool Layout = iota
	LayoutInt
	LayoutFloat
	LayoutDecimal
	LayoutDate
	LayoutTimestamp
	LayoutText
	LayoutBytes
	LayoutEncoded
)

// Array is one column of a batch of rows.
type Array struct {
	Name     string
	Layout   Layout
	Scale    uint8
	Validity []byte
	Values   Column
}

// Batch is consecutive records of one file. Rows are in Arrays if Values has no items.
type Batch struct {
	// Source is an encoded map that describes the file. It is empty except in each file's first batch.
	Source       string
	Keys, Values Column
	Offsets      []uint64
	Arrays       []Array
}

// Groups is sorted keys. Key i has the values from Ends[i-1] up to Ends[i].
type Groups struct {
	Keys           Column
	Ends           []uint32
	Orders, Values Column
	// Unfinished is whether the next batch starts with more values of the last key.
	Unfinished bool
}

// Pairs is a batch of emitted pairs. Orders, Folders and Partitions are empty where they do not apply.
type Pairs struct {
	Keys, Orders, Folders, Values Column
	Partitions                    []uint32
}

// NoItem is the Item of a Problem that is not the fault of one record or key.
const NoItem = -1

// Problem is what went wrong in the job's code. Its strings are UTF-8.
type Problem struct {
	// Item is the index of the record or key at fault, in the latest batch.
	Item           int
	Message, Stack string
}

// Host is what a task can ask for. It keeps nothing that it is given. A read returns nil at the end.
type Host interface {
	ReadBatch() *Batch
	ReadGroups() *Groups
	Emit(pairs *Pairs)
	EmitTo(output string, pairs *Pairs)
	Combined(inputs, outputs uint64)
	Count(name string, amount int64)
	Skip(problem Problem)
	SideFileSize(name string) (size int64, found bool)
	// ReadSideFile may read fewer bytes than fit, but returns 0 only at the end of the file.
	ReadSideFile(name string, offset int64, into []byte) int
	OpenSideRecords(name string, input []byte) (read func() *Batch)
	Index() int
	StartTime() (nanos int64)
}

// Guest is one instance of a job, with the exports of wit/job.wit. A Problem ends it.
type Guest interface {
	Describe(params string) ([]byte, *Problem)
	Map(context string) *Problem
	Combine(groups *Groups) (Column, *Problem)
	Reduce(context string) *Problem
}

// NewGuest makes an instance of a job's function. The package shufflebox sets it, so that shuffleboxtest can reach
// what that package does not export.
var NewGuest func(job any, host Host) Guest
