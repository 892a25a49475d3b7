package shuffleboxtest

import (
	"fmt"
	"path"
	"strings"

	"shufflebox/internal/codec"
	"shufflebox/internal/host"
)

// Batches are tiny, so that even in a small test a file's records and a key's values span several batches.
const batchSize = 3

// file is a file of an input, a side file, or what a stage gives the next.
type file struct {
	input, path string
	// With no kind, the content is yet to be cut into records.
	content string
	kind    string
	records []record
}

// record is a record or a pair, encoded.
type record struct {
	key, order, value string
	offset            uint64
	partition         int
}

func tableOf(input, path string, rows []any) file {
	table := file{input: input, path: path, kind: "rows"}
	for i, row := range rows {
		table.records = append(table.records, record{value: string(codec.AppendRow(nil, row)), offset: uint64(i)})
	}
	return table
}

// readAs returns the file with its content cut into records, in the input's format.
func (f file) readAs(input dataset) (file, error) {
	format := ""
	if input.Format != nil {
		format = *input.Format
	}
	switch {
	case f.kind != "":
	case input.Rows:
		return f, fmt.Errorf("the job reads %s as a table: give the test its rows", f.path)
	case format == "raw":
		f.kind, f.records = "chunks", []record{{value: f.content}}
	case format == "", format == "lines":
		f.kind, f.records = "bytes", lines(f.content)
	case format == "key-value":
		f.kind, f.records = format, lines(f.content)
		for i := range f.records {
			line := &f.records[i]
			line.key, line.value, _ = strings.Cut(line.value, "\t")
		}
	default:
		return f, fmt.Errorf("a test cannot read %s in the format %s", f.path, format)
	}
	return f, nil
}

func lines(content string) (records []record) {
	offset := 0
	for line := range strings.Lines(content) {
		text := strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		records = append(records, record{value: text, offset: uint64(offset)})
		offset += len(line)
	}
	return records
}

func (f file) source() string {
	folders := map[string]string{}
	for folder := range strings.SplitSeq(path.Dir(f.path), "/") {
		if name, value, found := strings.Cut(folder, "="); found {
			folders[name] = value
		}
	}
	source := map[string]any{"input": f.input, "file": f.path, "kind": f.kind, "folders": folders}
	return string(codec.AppendValue(nil, source))
}

// fileReader hands out a file's records in batches.
type fileReader struct {
	file
	// The records of the latest batch, and how many have been handed out in all.
	latest []record
	given  int
}

func (r *fileReader) read() *host.Batch {
	r.latest = r.records[r.given:min(r.given+batchSize, len(r.records))]
	if len(r.latest) == 0 {
		return nil
	}
	batch := &host.Batch{}
	if r.given == 0 {
		batch.Source = r.source()
	}
	for _, record := range r.latest {
		batch.Keys.Add(record.key)
		batch.Values.Add(record.value)
		batch.Offsets = append(batch.Offsets, record.offset)
	}
	r.given += len(r.latest)
	return batch
}

// groupsOf returns sorted pairs as one batch.
func groupsOf(pairs []record) *host.Groups {
	groups := &host.Groups{}
	for i, pair := range pairs {
		groups.Orders.Add(pair.order)
		groups.Values.Add(pair.value)
		if i+1 == len(pairs) || pairs[i+1].key != pair.key {
			groups.Keys.Add(pair.key)
			groups.Ends = append(groups.Ends, uint32(i+1))
		}
	}
	return groups
}
