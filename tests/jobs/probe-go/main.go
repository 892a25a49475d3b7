// Shows what a streaming command can see, and fails on request.
package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

func main() {
	input, _ := io.ReadAll(os.Stdin)
	switch os.Args[1] {
	case "report":
		time.Sleep(time.Hour)
		random := make([]byte, 8)
		_, _ = rand.Read(random)
		_, err := os.ReadDir("/")
		fmt.Printf("%s\t%q %q %s %s files=%t %x\n", os.Getenv("mapreduce_map_input_file"), input, os.Args,
			os.Getenv("my_param"), time.Now().UTC().Format(time.RFC3339), err == nil, random)
		fmt.Fprint(os.Stderr, "reporter:counter:probe,runs,1\na line of log")
	case "files":
		_ = fs.WalkDir(os.DirFS("."), ".", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				content, err := os.ReadFile(path)
				fmt.Println(path, string(content), err)
			}
			return err
		})
		fmt.Println(os.WriteFile("b.tsv", nil, 0o666))
	case "exit":
		fmt.Fprintln(os.Stderr, "no good:", string(input))
		os.Exit(3)
	case "sleep":
		for {
			time.Sleep(time.Hour)
		}
	case "grow":
		for hoard := [][]byte{}; ; {
			hoard = append(hoard, make([]byte, 1<<20))
		}
	}
}
