// Lists each user's pages in the order of time. The shuffle does that sorting too: it is a secondary sort.
package main

import (
	"fmt"
	"iter"
	"strconv"
	"strings"

	sb "shufflebox"
)

func main() { sb.Main(job) }

func job(sb.Params) (sb.Job, error) {
	return sb.Reduce(sb.Map(parse), listPages).Columns("user", "pages"), nil
}

// visit is a page, which the shuffle sorts by its time.
type visit = sb.Ordered[int64, string]

func parse(line string, out *sb.Emitter[string, visit]) error {
	if strings.Trim(line, " \t\n\v\f\r") == "" {
		return nil
	}
	fields := strings.Split(line, "\t")
	if len(fields) != 3 {
		return fmt.Errorf("expected 3 fields, and found %d", len(fields))
	}
	time, err := strconv.ParseInt(fields[1], 10, 64)
	if err != nil {
		return err
	}
	out.Emit(fields[0], sb.OrderBy(time, fields[2]))
	return nil
}

func listPages(user string, visits iter.Seq[visit], out *sb.Emitter[string, string]) error {
	var pages []string
	for visit := range visits {
		pages = append(pages, visit.Value)
	}
	out.Emit(user, strings.Join(pages, ","))
	return nil
}
