// A Go program, whose heap heapsnoop does not cover.
package main

import (
	"fmt"
	"io"
	"os"
)

func main() {
	fmt.Println("ready", os.Getpid())
	io.Copy(io.Discard, os.Stdin)
}
