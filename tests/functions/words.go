// An ordinary Go program, for the test that runs one as a WASI command.
package main

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func draw() (bytes [16]byte) {
	must(rand.Read(bytes[:]))
	return bytes
}

func main() {
	began := time.Now()
	time.Sleep(5 * time.Millisecond)
	scratch := filepath.Join(must(os.MkdirTemp("", "words")), "body")
	must(0, os.WriteFile(scratch+".new", must(io.ReadAll(os.Stdin)), 0o600))
	must(0, os.Rename(scratch+".new", scratch))
	body := must(os.ReadFile(scratch))
	must(0, os.RemoveAll(filepath.Dir(scratch)))

	must(0, os.WriteFile(os.Getenv("TACTUS_SET"), []byte("content-type=application/json\n"), 0o600))
	fmt.Fprintln(os.Stderr, "counted")
	must(0, json.NewEncoder(os.Stdout).Encode(map[string]any{
		"words":    len(strings.Fields(string(body))),
		"method":   os.Getenv("TACTUS_METHOD"),
		"unit":     string(must(os.ReadFile("data/unit"))),
		"files":    len(must(os.ReadDir("data"))),
		"readOnly": os.WriteFile("data/unit", nil, 0o600) != nil,
		"confined": func() bool { _, err := os.ReadFile("/../../../../etc/passwd"); return err != nil }(),
		"slept":    time.Since(began) >= 5*time.Millisecond,
		"random":   draw() != draw(),
	}))
}
