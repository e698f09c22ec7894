package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// A scan first collects garbage when its heap reaches firstHeap, which frees what parsing the specs left.
	firstHeap = 20 << 20
	// After that it collects none while its heap is below scanHeap.
	scanHeap = 48 << 20
	// leastHeap is the runtime's own floor, which it scales by the percentage too.
	leastHeap = 4 << 20
	// These spend a little CPU on a heap that stays close to what a large catalog needs.
	scanGCPercent  = 15
	serveGCPercent = 25
)

// tuneCollectorForServe sets the garbage collector's pace, unless GOGC does.
func tuneCollectorForServe() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(serveGCPercent)
	}
}

// tuneCollectorForScan does the same for a run whose time counts too.
func tuneCollectorForScan() {
	if os.Getenv("GOGC") == "" {
		collectAt(firstHeap, leastHeap)
	}
}

// collectAt puts off the next collection until the heap has grown from its live bytes to a goal.
func collectAt(goal, live int) {
	debug.SetGCPercent(max(scanGCPercent, 100*(goal-live)/max(live, leastHeap)))
	// Nothing refers to this object, so its cleanup runs after the next collection.
	runtime.AddCleanup(new([64]byte), func(metric string) {
		sample := []metrics.Sample{{Name: metric}}
		metrics.Read(sample)
		collectAt(scanHeap, int(sample[0].Value.Uint64()))
	}, "/gc/heap/live:bytes")
}
