// Many jobs in one component, since each takes seconds to compile. The parameter `mode` picks one.
package main

import (
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"os"
	"strconv"
	"time"

	sb "shufflebox"
)

func main() { sb.Main(job) }

func job(params sb.Params) (sb.Job, error) {
	switch mode := params["mode"]; mode {
	case "numbers":
		return sb.Map(numbers).Combine(add).Shuffle(), nil
	case "bad-key":
		return sb.Reduce(sb.Map(keyByLine), parseKey), nil
	case "table":
		return sb.Map(copyRow).Filter("id", "!=", "13").MapOnly().Columns(), nil
	case "any-table":
		return sb.Map(copyAnyRow).MapOnly(), nil
	case "join":
		return join(), nil
	case "raw":
		return sb.MapTask(measure).MapOnly(), nil
	case "pairs":
		return sb.Map(copyPair).MapOnly(), nil
	case "chance":
		return sb.MapTask(chance).MapOnly(), nil
	case "pressure":
		return pressure(params)
	default:
		return nil, fmt.Errorf("there is no mode %q", mode)
	}
}

func add(a, b int) int { return a + b }

func numbers(line string, out *sb.Emitter[string, int]) error {
	fmt.Println("mapping", line)
	out.Count("lines", 1)
	out.Emit("sum", 100)
	out.To("seen").Folder("size", len(line)).Emit(out.Place().File, out.Place().Offset)
	switch line {
	case "panic":
		outOfRange(line)
	case "exit":
		os.Exit(3)
	}
	number, err := strconv.Atoi(line)
	out.Emit("sum", number)
	return err
}

func outOfRange(line string) byte {
	return line[len(line)]
}

func keyByLine(line string, out *sb.Emitter[string, struct{}]) error {
	out.Emit(line, struct{}{})
	return nil
}

func parseKey(key string, _ iter.Seq[struct{}], out *sb.Emitter[int, struct{}]) error {
	number, err := strconv.Atoi(key)
	out.Emit(number, struct{}{})
	return err
}

type row struct {
	ID    int         `column:"id"`
	Name  *string     `column:"name"`
	Price *sb.Decimal `column:"price,decimal(9,2)"`
	OK    *bool       `column:"ok"`
	Ratio *float64    `column:"ratio"`
	Day   *sb.Date    `column:"day"`
	Seen  *time.Time  `column:"seen"`
	Blob  *[]byte     `column:"blob"`
	Tags  *[]int      `column:"tags"`
	Home  *struct {
		City string `column:"city"`
		Zip  *int   `column:"zip"`
	} `column:"home"`
}

func copyRow(row row, out *sb.Emitter[struct{}, row]) error {
	out.Emit(struct{}{}, row)
	return nil
}

func copyAnyRow(row map[string]any, out *sb.Emitter[struct{}, map[string]any]) error {
	out.Emit(struct{}{}, row)
	return nil
}

// join gives what each customer owes, with the name that a side file has for it. Odd customers go to reducer 1.
func join() sb.Job {
	type invoice struct {
		Customer int
		Amount   sb.Decimal `column:",decimal(9,2)"`
	}
	type customer struct {
		ID   int
		Name string
	}
	amounts := sb.MapInput("invoices", func(invoice invoice, out *sb.Emitter[int, sb.Decimal]) error {
		out.Emit(invoice.Customer, invoice.Amount)
		return nil
	})
	sb.AndMap(amounts, "payments", func(payment sb.KeyValue, out *sb.Emitter[int, sb.Decimal]) error {
		id, _ := strconv.Atoi(payment.Key)
		amount, err := sb.ParseDecimal(payment.Value)
		out.Emit(id, amount.Neg())
		return err
	})
	amounts.Combine(sb.Decimal.Add).Partition(func(id, reducers int) int { return id % reducers }).Reducers(2)
	owed := sb.ReduceTask(amounts, func(groups iter.Seq2[int, iter.Seq[sb.Decimal]], out *sb.Emitter[string, sb.Decimal]) error {
		customers, err := sb.SideRecords[customer](out.Task, "customers", "csv")
		if err != nil {
			return err
		}
		names := map[int]string{}
		for customer := range customers.All() {
			names[customer.ID] = customer.Name
		}
		for id, sums := range groups {
			for sum := range sums {
				out.Emit(names[id], sum)
				out.To("ids").Emit(id, nil)
			}
		}
		return nil
	})
	return owed.Columns("name", "owes,decimal(12,2)").OutputFormat("csv").
		Output("ids", "jsonl", sb.Columns[int, struct{}]("id")...).NeedsSideFile("customers")
}

// measure emits the size of each file, and of the side file.
func measure(files *sb.Input[io.Reader], out *sb.Emitter[string, int64]) error {
	for file := range files.All() {
		size, err := io.Copy(io.Discard, file)
		if err != nil {
			return err
		}
		out.Emit(files.Place().File, size)
	}
	extra, err := out.SideFile("extra")
	if err != nil {
		return err
	}
	content := make([]byte, extra.Size())
	size, err := io.ReadFull(extra, content)
	out.Emit(string(content[size-3:]), int64(size))
	return err
}

func copyPair(pair sb.Pair[string, [3]uint64], out *sb.Emitter[string, [3]uint64]) error {
	out.Emit(pair.Key, pair.Value)
	return nil
}

// chance emits a random number, the start time, and the time after a goroutine has slept for an hour.
func chance(_ *sb.Input[string], out *sb.Emitter[uint64, [2]time.Time]) error {
	woken := make(chan time.Time)
	go func() {
		time.Sleep(time.Hour)
		woken <- time.Now()
	}()
	out.Emit(rand.Uint64(), [2]time.Time{out.StartTime(), (<-woken).Truncate(time.Minute)})
	return nil
}
