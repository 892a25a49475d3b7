package host

import "unsafe"

// A component is built as a library, so the runtime does not call main. The first export to be called does.
//
//go:linkname runMain main.main
func runMain()

var guest Guest

// Serve makes the component's exports those of a job.
func Serve(job any) {
	guest = NewGuest(job, component{})
}

// begin returns the export's argument, and makes sure that there is a guest.
func begin(address, length uint32) string {
	argument := string(list[byte]{address: address, count: length}.items())
	if runMain(); guest == nil {
		check(&Problem{NoItem, "the job's main function must call shufflebox.Main", "main.main"})
	}
	return argument
}

func check(problem *Problem) {
	if problem != nil {
		fail(problem.Item != NoItem, uint32(problem.Item), problem.Message, problem.Stack)
	}
	// The host allocates the next export's arguments.
	resetArena()
}

// The latest export's result, which the host reads after the export has returned.
var (
	result       Column
	resultLayout abiColumn
)

// returning stores an export's result, and returns a pointer to its ABI layout. That layout starts with Data, so it
// also serves for a list<u8>.
func returning(column Column) unsafe.Pointer {
	result, resultLayout = column, abiColumn{data: listOf(column.Data), ends: listOf(column.Ends)}
	return unsafe.Pointer(&resultLayout)
}

//go:wasmexport describe
func describe(address, length uint32) unsafe.Pointer {
	params := begin(address, length)
	description, problem := guest.Describe(params)
	check(problem)
	return returning(Column{Data: description})
}

//go:wasmexport map
func runMap(address, length uint32) {
	context := begin(address, length)
	check(guest.Map(context))
}

//go:wasmexport reduce
func runReduce(address, length uint32) {
	context := begin(address, length)
	check(guest.Reduce(context))
}

// The unused arguments are the orders and `unfinished`: a combiner has no secondary sort, and gets whole groups.
//
//go:wasmexport combine
func combine(keys, keyBytes, keyEnds, keyCount, ends, endCount, _, _, _, _,
	values, valueBytes, valueEnds, valueCount, _ uint32) unsafe.Pointer {
	paceCollector()
	merged, problem := guest.Combine(&Groups{
		Keys:   columnAt(keys, keyBytes, keyEnds, keyCount),
		Ends:   list[uint32]{address: ends, count: endCount}.copied(),
		Values: columnAt(values, valueBytes, valueEnds, valueCount),
	})
	check(problem)
	return returning(merged)
}

func columnAt(data, bytes, ends, count uint32) Column {
	return Column{list[byte]{address: data, count: bytes}.copied(), list[uint32]{address: ends, count: count}.copied()}
}
