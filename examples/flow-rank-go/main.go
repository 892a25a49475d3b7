// Ranks phones by their traffic. A second stage sorts the sums, by a key of two parts of which one descends.
package main

import (
	"cmp"
	"errors"
	"iter"
	"strconv"
	"strings"

	sb "shufflebox"
)

func main() { sb.Main(job) }

func job(sb.Params) (sb.Job, error) {
	sums := sb.Map(parse).Name("sum").Combine(add).Shuffle()
	ranked := sb.ThenMap(sums, byTotal).Name("rank").TotalOrder()
	return sb.Reduce(ranked, rows).Columns("phone", "up", "down", "total"), nil
}

// flow is a phone's traffic, in bytes.
type flow struct {
	up, down uint64
}

// rank sorts field by field.
type rank struct {
	total sb.Descending[uint64]
	phone string
}

const space = " \t\n\v\f\r"

// parse reads a line of the traffic log, which has the phone second and ends with bytes up, bytes down and a status.
func parse(line string, out *sb.Emitter[string, flow]) error {
	if strings.Trim(line, space) == "" {
		return nil
	}
	fields := strings.Split(line, "\t")
	if len(fields) < 5 {
		return errors.New("expected at least 5 fields, with tabs between them")
	}
	last := fields[len(fields)-3:]
	// A stray tab at the end would shift the fields that are counted from there.
	if strings.Trim(last[2], space) == "" {
		return errors.New("the last field, the status, is empty")
	}
	up, upErr := strconv.ParseUint(last[0], 10, 64)
	down, downErr := strconv.ParseUint(last[1], 10, 64)
	if err := cmp.Or(upErr, downErr); err != nil {
		return err
	}
	out.Emit(strings.Trim(fields[1], space), flow{up, down})
	return nil
}

func add(a, b flow) flow {
	return flow{a.up + b.up, a.down + b.down}
}

func byTotal(phone string, sum flow, out *sb.Emitter[rank, flow]) error {
	out.Emit(rank{sb.Desc(sum.up + sum.down), phone}, sum)
	return nil
}

func rows(key rank, sums iter.Seq[flow], out *sb.Emitter[string, [3]uint64]) error {
	for sum := range sums {
		out.Emit(key.phone, [3]uint64{sum.up, sum.down, key.total.Value})
	}
	return nil
}
