package main

import (
	"errors"
	"hash/crc32"
	"iter"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"

	sb "shufflebox"
)

// pressure sums the lines' checksums by their first words, while it keeps the collector busy. Each task holds `live`
// mebibytes of its latest lines, and fails if one of them has changed by the time it is dropped. With `eager`, the
// collector runs almost all the time.
func pressure(params sb.Params) (sb.Job, error) {
	live, err := strconv.Atoi(params["live"])
	if params["eager"] != "" {
		debug.SetGCPercent(5)
	}
	sums := sb.MapTask(func(lines *sb.Input[string], out *sb.Emitter[string, summary]) error {
		recent := window{room: live << 20}
		defer countCollections(out.Task)
		return lines.Each(func(line string) error {
			key, _, _ := strings.Cut(line, " ")
			out.Emit(key, summary{1, []uint64{checksum(line)}})
			return recent.keep(line)
		})
	})
	// The first stage shuffles every line's summary, and the second combines them.
	regrouped := sb.ReduceTask(sums, func(groups iter.Seq2[string, iter.Seq[summary]], out *sb.Emitter[string, summary]) error {
		defer countCollections(out.Task)
		for key, summaries := range groups {
			for summary := range summaries {
				out.Emit(key, summary)
			}
		}
		return nil
	})
	return regrouped.Then().Combine(merge).Shuffle(), err
}

// summary has a slice, so that each one is an allocation.
type summary struct {
	lines int
	sum   []uint64
}

func merge(a, b summary) summary {
	return summary{a.lines + b.lines, []uint64{a.sum[0] + b.sum[0]}}
}

func checksum(line string) uint64 {
	return uint64(crc32.ChecksumIEEE([]byte(line)))
}

func countCollections(task *sb.Task) {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	task.Count("collections", int64(stats.NumGC))
}

// window is a queue of the latest lines, as the SDK gave them.
type window struct {
	oldest, newest *keptLine
	room           int
}

type keptLine struct {
	text     string
	checksum uint64
	next     *keptLine
}

func (w *window) keep(line string) error {
	kept := &keptLine{text: line, checksum: checksum(line)}
	if w.oldest == nil {
		w.oldest = kept
	} else {
		w.newest.next = kept
	}
	w.newest, w.room = kept, w.room-len(line)
	for ; w.room < 0; w.oldest = w.oldest.next {
		if checksum(w.oldest.text) != w.oldest.checksum {
			return errors.New("a line has changed since it was read")
		}
		w.room += len(w.oldest.text)
	}
	return nil
}
