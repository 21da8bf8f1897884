// For each line of input, makes 1,000 calls to malloc from goroutines whose stacks grow and move.
package main

// #include <stdlib.h>
import "C"

import (
	"bufio"
	"fmt"
	"os"
)

func descend(depth int) int {
	var padding [256]int
	if depth > 0 {
		return descend(depth-1) + padding[depth]
	}
	C.free(C.malloc(3000))
	return 1
}

func main() {
	fmt.Println("ready", os.Getpid())
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		results, sum := make(chan int), 0
		for i := 0; i < 1000; i++ {
			go func(depth int) { results <- descend(depth) }(i % 200)
		}
		for i := 0; i < 1000; i++ {
			sum += <-results
		}
		fmt.Println(sum)
	}
}
