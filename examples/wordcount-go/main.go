// Word count for streaming mode: a plain program that knows nothing of Shufflebox.
//
//	GOOS=wasip1 GOARCH=wasm go build -o wc.wasm
//	shufflebox run --mapper wc.wasm --reducer wc.wasm --input books --output counts
package main

import (
	"bufio"
	"bytes"
	"log"
	"math"
	"os"
	"strconv"
)

// The mapper adds up this many different words before it prints them.
const tableSize = 1 << 19

func main() {
	in, out := bufio.NewScanner(os.Stdin), bufio.NewWriterSize(os.Stdout, 1<<16)
	in.Buffer(make([]byte, 1<<16), math.MaxInt32)
	// A command's name is its role: mapper, combiner or reducer.
	if os.Args[0] == "mapper" {
		countWords(in, out)
	} else {
		addCounts(in, out)
	}
	check(in.Err())
	check(out.Flush())
}

func countWords(in *bufio.Scanner, out *bufio.Writer) {
	counts := map[string]*int64{}
	flush := func() {
		for word, count := range counts {
			printCount(out, word, *count)
		}
		clear(counts)
	}
	for in.Scan() {
		for _, word := range bytes.FieldsFunc(in.Bytes(), isSpace) {
			count := counts[string(word)]
			if count == nil {
				count = new(int64)
				counts[string(word)] = count
			}
			*count++
		}
		if len(counts) >= tableSize {
			flush()
		}
	}
	flush()
}

// Lines come sorted by key, so a word's counts are together.
func addCounts(in *bufio.Scanner, out *bufio.Writer) {
	current, total := "", int64(0)
	for in.Scan() {
		word, digits, _ := bytes.Cut(in.Bytes(), []byte{'\t'})
		count, err := strconv.ParseInt(string(digits), 10, 64)
		check(err)
		if string(word) != current {
			printCount(out, current, total)
			current, total = string(word), 0
		}
		total += count
	}
	printCount(out, current, total)
}

// A failed write stays in the writer, and Flush reports it.
func printCount(out *bufio.Writer, word string, count int64) {
	if count > 0 {
		line := append(append(out.AvailableBuffer(), word...), '\t')
		_, _ = out.Write(append(strconv.AppendInt(line, count, 10), '\n'))
	}
}

func isSpace(r rune) bool {
	return r == ' ' || ('\t' <= r && r <= '\r')
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
