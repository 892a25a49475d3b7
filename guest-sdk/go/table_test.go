package shufflebox

import (
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestTheCombiningTableKeepsEveryKeyApartWithinItsBudget(t *testing.T) {
	const memory = 1 << 20
	table := newCombiningTable(&Task{context: context{Memory: memory}}, func(a, b int) int { return a + b })
	random, want, got, drains := rand.New(rand.NewPCG(1, 2)), map[string]int{}, map[string]int{}, 0
	drain := func() {
		table.mergePending()
		if held := len(table.slots)*table.slotBytes() + len(table.longKeys); held > memory/4 {
			t.Fatalf("the table holds %d bytes", held)
		}
		for key, sum := range table.all {
			got[strings.Clone(key)] += sum
		}
		table.clear()
		drains++
	}
	for value := range 200_000 {
		// With two letters and every length, many keys differ in only one byte, or only in their length.
		key := make([]byte, random.IntN(24))
		for i := range key {
			key[i] = byte(random.IntN(8) / 7)
		}
		want[string(key)] += value
		if table.add(string(key), value) {
			drain()
		}
	}
	if drain(); drains < 3 || !maps.Equal(got, want) {
		t.Errorf("after %d drains there are %d keys, want %d with the same sums", drains, len(got), len(want))
	}
}
