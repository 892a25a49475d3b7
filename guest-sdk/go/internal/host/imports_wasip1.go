package host

import "unsafe"

const maxSideReadBytes = 256 << 10

// component is the Host of a job that runs in Shufflebox.
type component struct{}

// Where the host writes results. They are not on a stack, which may move.
var (
	batchResult  abiBatch
	groupsResult abiGroups
	sizeResult   abiSize
	bytesResult  list[byte]
)

func (component) ReadBatch() *Batch {
	return nextBatch(false, 0)
}

func nextBatch(isSide bool, reader uint32) *Batch {
	paceCollector()
	resetArena()
	readBatch(isSide, reader, unsafe.Pointer(&batchResult))
	return batchResult.copied()
}

func (component) ReadGroups() *Groups {
	paceCollector()
	resetArena()
	readGroups(unsafe.Pointer(&groupsResult))
	return groupsResult.copied()
}

func (component) Emit(pairs *Pairs) {
	k, o, v := &pairs.Keys, &pairs.Orders, &pairs.Values
	emit(start(k.Data), size(k.Data), start(k.Ends), size(k.Ends),
		start(o.Data), size(o.Data), start(o.Ends), size(o.Ends),
		start(v.Data), size(v.Data), start(v.Ends), size(v.Ends),
		start(pairs.Partitions), size(pairs.Partitions))
	paceCollector()
}

func (component) EmitTo(output string, pairs *Pairs) {
	f, k, v := &pairs.Folders, &pairs.Keys, &pairs.Values
	if len(f.Data) == 0 {
		f = &Column{}
	}
	emitTo(output,
		start(f.Data), size(f.Data), start(f.Ends), size(f.Ends),
		start(k.Data), size(k.Data), start(k.Ends), size(k.Ends),
		start(v.Data), size(v.Data), start(v.Ends), size(v.Ends))
}

func (component) Combined(inputs, outputs uint64) {
	combined(inputs, outputs)
}

func (component) Count(name string, amount int64) {
	count(name, amount)
}

func (component) Skip(problem Problem) {
	skip(problem.Item != NoItem, uint32(problem.Item), problem.Message, problem.Stack)
}

func (component) SideFileSize(name string) (int64, bool) {
	sideFileSize(name, unsafe.Pointer(&sizeResult))
	return int64(sizeResult.size), sizeResult.isSome
}

func (component) ReadSideFile(name string, offset int64, into []byte) int {
	paceCollector()
	resetArena()
	readSideFile(name, uint64(offset), uint32(min(len(into), maxSideReadBytes)), unsafe.Pointer(&bytesResult))
	return copy(into, bytesResult.items())
}

func (component) OpenSideRecords(name string, input []byte) func() *Batch {
	reader := openSideRecords(name, start(input), size(input))
	return func() *Batch { return nextBatch(true, reader) }
}

func (component) Index() int {
	return int(index())
}

func (component) StartTime() int64 {
	return startTime()
}

//go:wasmimport shufflebox:tables/columns@1.0.0 read-batch
func readBatch(isSide bool, reader uint32, result unsafe.Pointer)

//go:wasmimport shufflebox:job/host@1.0.0 read-groups
func readGroups(result unsafe.Pointer)

//go:wasmimport shufflebox:job/host@1.0.0 emit
func emit(keys unsafe.Pointer, keyBytes uint32, keyEnds unsafe.Pointer, keyCount uint32,
	orders unsafe.Pointer, orderBytes uint32, orderEnds unsafe.Pointer, orderCount uint32,
	values unsafe.Pointer, valueBytes uint32, valueEnds unsafe.Pointer, valueCount uint32,
	partitions unsafe.Pointer, partitionCount uint32)

//go:wasmimport shufflebox:job/host@1.0.0 emit-to
func emitTo(output string,
	folders unsafe.Pointer, folderBytes uint32, folderEnds unsafe.Pointer, folderCount uint32,
	keys unsafe.Pointer, keyBytes uint32, keyEnds unsafe.Pointer, keyCount uint32,
	values unsafe.Pointer, valueBytes uint32, valueEnds unsafe.Pointer, valueCount uint32)

//go:wasmimport shufflebox:job/host@1.0.0 combined
func combined(inputs, outputs uint64)

//go:wasmimport shufflebox:job/host@1.0.0 count
func count(name string, amount int64)

//go:wasmimport shufflebox:job/host@1.0.0 side-file-size
func sideFileSize(name string, result unsafe.Pointer)

//go:wasmimport shufflebox:job/host@1.0.0 read-side-file
func readSideFile(name string, offset uint64, length uint32, result unsafe.Pointer)

//go:wasmimport shufflebox:job/host@1.0.0 open-side-records
func openSideRecords(name string, input unsafe.Pointer, inputBytes uint32) uint32

//go:wasmimport shufflebox:job/host@1.0.0 skip
func skip(hasItem bool, item uint32, message, stack string)

//go:wasmimport shufflebox:job/host@1.0.0 fail
func fail(hasItem bool, item uint32, message, stack string)

//go:wasmimport shufflebox:task/info@1.0.0 index
func index() uint32

//go:wasmimport shufflebox:task/info@1.0.0 start-time
func startTime() int64
