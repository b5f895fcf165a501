// The body comes on stdin, and the output goes to stdout.
package main

import (
	"bytes"
	"io"
	"log"
	"os"
)

func main() {
	body, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := os.Stdout.Write(bytes.ToUpper(body)); err != nil {
		log.Fatal(err)
	}
}
