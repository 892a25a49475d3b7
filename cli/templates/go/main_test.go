package main

import (
	"slices"
	"testing"

	"shufflebox/shuffleboxtest"
)

func TestCountsWords(t *testing.T) {
	output, err := shuffleboxtest.New(job).File("a.txt", "to be or not to be").Run()
	if err != nil {
		t.Fatal(err)
	}
	if want := []string{"be\t2", "not\t1", "or\t1", "to\t2"}; !slices.Equal(output.Lines, want) {
		t.Errorf("got %q, want %q", output.Lines, want)
	}
}
