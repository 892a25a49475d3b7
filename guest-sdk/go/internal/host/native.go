//go:build !wasip1

package host

import (
	"fmt"
	"os"
)

// Serve ends the program, since only Shufflebox can run a job.
func Serve(any) {
	fmt.Fprintln(os.Stderr, "This is a Shufflebox job. Run it with: shufflebox run . --input FILE --output DIR")
	os.Exit(2)
}

// LimitMemory does nothing in a test, which shares its process with others.
func LimitMemory(uint64) {}
