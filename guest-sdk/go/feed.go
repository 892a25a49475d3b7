package shufflebox

import (
	"io"

	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

// Place is where a record came from.
type Place struct {
	// Input is the input's name. It is empty for a record from the previous stage.
	Input string
	// File is the file's path, relative to the input.
	File string
	// Offset is where the record starts in the file.
	Offset uint64
	// Folders holds the name=value folders on the file's path. Do not change it.
	Folders map[string]string
}

// source is the contract's `source` map, which describes a file.
type source struct {
	Input   string            `column:"input"`
	File    string            `column:"file"`
	Folders map[string]string `column:"folders"`
	Kind    string            `column:"kind"`
}

// feed is a cursor over the batches of a task's input or of a side file.
type feed struct {
	read func() *host.Batch
	// If it is set, the feed stops at a file of any other input.
	input *string

	source source
	batch  *host.Batch
	// The index in the batch of the next record. The one before it is the current record.
	next     int
	hasEnded bool
	// The current record's place, if the record is a raw file. By then, batch may already belong to the next file.
	rawPlace *Place
}

// fill reads on until the batch has a next record, and reports whether there is one.
func (f *feed) fill() bool {
	for !f.hasEnded && (f.batch == nil || f.next == len(f.batch.Offsets)) {
		f.batch, f.next = f.read(), 0
		if f.hasEnded = f.batch == nil; !f.hasEnded && f.batch.Source != "" {
			f.source = must(codec.DecodeValue[source](f.batch.Source))
		}
	}
	return !f.hasEnded && (f.input == nil || *f.input == f.source.Input)
}

func (f *feed) skipRest() {
	f.rawPlace = nil
	for f.fill() {
		f.next = len(f.batch.Offsets)
	}
}

func (f *feed) place() Place {
	if f.rawPlace != nil {
		return *f.rawPlace
	}
	if f.next == 0 {
		return Place{}
	}
	return Place{f.source.Input, f.source.File, f.batch.Offsets[f.next-1], f.source.Folders}
}

// rawFile is an io.Reader for one file in the raw format, which the host sends in pieces, one for each record.
type rawFile struct {
	feed *feed
	// What is left of the current piece.
	rest     string
	hasEnded bool
}

func (r *rawFile) Read(into []byte) (int, error) {
	for r.rest == "" {
		if !r.nextPiece() {
			return 0, io.EOF
		}
	}
	count := copy(into, r.rest)
	r.rest = r.rest[count:]
	return count, nil
}

func (r *rawFile) nextPiece() bool {
	f := r.feed
	r.hasEnded = r.hasEnded || !f.fill() || (f.next == 0 && f.batch.Source != "")
	if r.rest = ""; !r.hasEnded {
		r.rest = f.batch.Values.At(f.next)
		f.next++
	}
	return !r.hasEnded
}
