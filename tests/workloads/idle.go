// A Go program, whose heap heapsnoop does not cover. It grows a little for each line of input.
package main

import (
	"bufio"
	"fmt"
	"os"
)

var kept [][]byte

//go:noinline
func grow() {
	block := make([]byte, 1<<20)
	for at := range block {
		block[at] = 1
	}
	kept = append(kept, block)
}

func main() {
	fmt.Println("ready", os.Getpid())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		grow()
		fmt.Println(len(kept))
	}
}
