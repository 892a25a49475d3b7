package shufflebox

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestWordsAreSplitAtASCIISpacesOnly(t *testing.T) {
	const alphabet = " \t\n\v\f\r\x00\x08\x0e\x1f!\x80\x85\xa0\xa1\xffabcdefghijklmnopqrstuvwxyz"
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		text := make([]byte, random.IntN(40))
		for i := range text {
			text[i] = alphabet[random.IntN(len(alphabet))]
		}
		want := strings.FieldsFunc(string(text), func(r rune) bool { return strings.ContainsRune(" \t\n\v\f\r", r) })
		if got := slices.Collect(Words(string(text))); !slices.Equal(got, want) {
			t.Fatalf("%q has the words %q, want %q", text, got, want)
		}
	}
}
