// Joins orders with products in the mapper. The products are a side file, which each task loads as it starts.
package main

import (
	"errors"
	"fmt"
	"strings"

	sb "shufflebox"
)

func main() { sb.Main(job) }

func job(sb.Params) (sb.Job, error) {
	return sb.MapTask(join).MapOnly().NeedsSideFile("products").Columns(), nil
}

// order is the output's key.
type order struct {
	ID   string `column:"order"`
	Date string `column:"date"`
}

// product is the output's value.
type product struct {
	Name     string `column:"name"`
	Category string `column:"category"`
	Price    string `column:"price"`
}

func join(orders *sb.Input[string], out *sb.Emitter[order, product]) error {
	products, err := loadProducts(out.Task)
	if err != nil {
		return err
	}
	return eachRow(orders, func(fields [4]string) error {
		if details, found := products[fields[2]]; found {
			out.Emit(order{fields[0], fields[1]}, details)
		}
		return nil
	})
}

// loadProducts returns the products by their ids.
func loadProducts(task *sb.Task) (map[string]product, error) {
	lines, err := sb.SideRecords[string](task, "products", "lines")
	if err != nil {
		return nil, err
	}
	products := map[string]product{}
	return products, eachRow(lines, func(fields [4]string) error {
		if _, found := products[fields[0]]; found {
			return errors.New("two products have this id")
		}
		products[fields[0]] = product{fields[1], fields[2], fields[3]}
		return nil
	})
}

// eachRow calls f with the fields of each line that is not blank.
func eachRow(lines *sb.Input[string], f func(fields [4]string) error) error {
	return lines.Each(func(line string) error {
		if strings.Trim(line, " \t\n\v\f\r") == "" {
			return nil
		}
		fields := strings.Split(line, "\t")
		if len(fields) != 4 {
			return fmt.Errorf("expected 4 fields, and found %d", len(fields))
		}
		return f([4]string(fields))
	})
}
