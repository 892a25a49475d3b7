package host

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// How far the heap may outgrow its live data, in percent, before it is collected.
const (
	mostGrowth  = 100
	leastGrowth = 10
)

// About what a program's static data and the runtime's own tables take.
const programBytes = 6 << 20

// collector is the state of the garbage collector's pacing.
var collector = struct {
	// The bytes that the guest's memory may total, or 0 if that is not known.
	memory uint64
	growth int
	live   []metrics.Sample
}{growth: mostGrowth, live: []metrics.Sample{{Name: "/gc/heap/live:bytes"}}}

// LimitMemory makes the garbage collector run more often as the live data nears the task's memory limit.
//
// debug.SetMemoryLimit would not do. Its guard against endless collection relies on the clock, which stands still
// here, so a task with too much live data would crawl instead of failing.
func LimitMemory(bytes uint64) {
	collector.memory = bytes
}

// paceCollector lets the collector run, and sets its GC percent from the memory that is left. Call it between batches.
func paceCollector() {
	// Nothing preempts a goroutine in WebAssembly, so this is when the collector's workers and finalizers get to run.
	runtime.Gosched()
	if collector.memory == 0 {
		return
	}
	metrics.Read(collector.live)
	// The arena grows with the longest record, and copies of such records leave holes of their size in the heap.
	usable := int64(collector.memory) - programBytes - 4*int64(arena.capacity)
	// A quarter is left for smaller holes, and for what is allocated during a collection.
	room := usable / 4 * 3
	live := int64(collector.live[0].Value.Uint64()) + 1
	if growth := int(max(leastGrowth, min(mostGrowth, 100*(room-live)/live))); growth != collector.growth {
		collector.growth = growth
		debug.SetGCPercent(growth)
	}
}
