// Counts words. The combiner adds up each word's counts, first in each map and then across them.
package main

import sb "shufflebox"

func main() { sb.Main(job) }

func job(sb.Params) (sb.Job, error) {
	return sb.Map(words).Combine(add).Shuffle().Columns("word", "count"), nil
}

func words(line string, out *sb.Emitter[string, int]) error {
	for word := range sb.Words(line) {
		out.Emit(word, 1)
	}
	return nil
}

func add(a, b int) int { return a + b }
