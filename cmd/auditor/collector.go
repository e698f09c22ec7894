package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// A scan collects no garbage while its heap is below scanHeap. One of ten thousand instances is over before that.
	scanHeap = 48 << 20
	// leastHeap is the runtime's own floor, which it scales by the percentage too.
	leastHeap = 4 << 20
	// gcPercent spends a little CPU on a heap that stays close to what a large catalog needs.
	gcPercent = 25
)

// tuneCollectorForServe sets the garbage collector's pace, unless GOGC does.
func tuneCollectorForServe() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
}

// tuneCollectorForScan does the same for a run whose time counts too.
func tuneCollectorForScan() {
	if os.Getenv("GOGC") == "" {
		aimAtScanHeap(leastHeap)
	}
}

// aimAtScanHeap is called again after each collection, with the bytes that are then in use.
func aimAtScanHeap(live int) {
	debug.SetGCPercent(max(gcPercent, 100*(scanHeap-live)/max(live, leastHeap)))
	// Nothing refers to this object, so its cleanup runs after the next collection.
	runtime.AddCleanup(new([64]byte), func(metric string) {
		sample := []metrics.Sample{{Name: metric}}
		metrics.Read(sample)
		aimAtScanHeap(int(sample[0].Value.Uint64()))
	}, "/gc/heap/live:bytes")
}
