// Writes Go's own profiles to a folder. It keeps 4096 blocks of 4 KiB, and drops as many of 8 KiB.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
)

var kept [4096][]byte
var dropped []byte

//go:noinline
func keep(i int) { kept[i] = make([]byte, 4096) }

//go:noinline
func drop() { dropped = make([]byte, 8192) }

func write(profile, name string, debug int) {
	file, err := os.Create(os.Args[1] + "/" + name)
	if err != nil {
		panic(err)
	}
	pprof.Lookup(profile).WriteTo(file, debug)
	file.Close()
}

// Arguments: FOLDER SAMPLING_RATE
func main() {
	runtime.MemProfileRate, _ = strconv.Atoi(os.Args[2])
	write("heap", "before", 0)
	for i := range kept {
		keep(i)
		drop()
	}
	dropped = nil
	runtime.GC()
	runtime.GC()
	write("heap", "heap", 0)
	write("allocs", "allocs", 0)
	write("heap", "text", 1)
	write("goroutine", "goroutines", 0)
}
