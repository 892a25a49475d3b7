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
	add := func(word []byte) {
		if count := counts[string(word)]; count != nil {
			*count++
		} else if len(word) > 0 {
			first := int64(1)
			counts[string(word)] = &first
		}
	}
	flush := func() {
		for word, count := range counts {
			printCount(out, word, *count)
		}
		clear(counts)
	}
	for in.Scan() {
		line, start := in.Bytes(), 0
		for at, b := range line {
			if isSpace(b) {
				add(line[start:at])
				start = at + 1
			}
		}
		add(line[start:])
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

func isSpace(b byte) bool {
	return b <= ' ' && (b == ' ' || ('\t' <= b && b <= '\r'))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
