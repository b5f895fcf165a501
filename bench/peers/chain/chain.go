// Package chain holds what the broker peers share: the command line, the HTTP gateway and the
// work of a stage. A peer adds only the way that a body travels between processes.
package chain

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"runtime"
)

// Invoke sends a body to the first stage and waits for the output of the last.
type Invoke func(ctx context.Context, body []byte) ([]byte, error)

// A Stage is one process's place in the chain.
type Stage struct {
	Index int
	Last  bool
}

// A Broker joins the gateway and the stages through the server at one address.
type Broker struct {
	// Gateway connects, and returns a function that is safe to call from many goroutines.
	Gateway func(address string) (Invoke, error)
	// Stage calls ready once no message can be missed, then serves until it fails.
	Stage func(address string, stage Stage, ready func()) error
}

// Topic names the subject or stream that a stage reads.
func Topic(index int) string {
	return fmt.Sprintf("stage.%d", index)
}

// Increment is the work of every stage.
func Increment(body []byte) {
	if len(body) > 0 {
		body[0]++
	}
}

// Main runs this process as the gateway or as a stage. Either prints one line once it serves;
// the gateway's line is its URL.
func Main(broker Broker) {
	address := flag.String("broker", "", "the broker's `host:port`")
	index := flag.Int("stage", -1, "run as the stage at this `index` instead of as the gateway")
	last := flag.Bool("last", false, "this stage answers the gateway")
	flag.Parse()
	if *address == "" {
		log.Fatal("-broker is required")
	}
	if *index < 0 {
		log.Fatal(gateway(broker, *address))
	}
	// A stage handles one message at a time, so a second thread would add only wake-ups.
	runtime.GOMAXPROCS(1)
	log.Fatal(broker.Stage(*address, Stage{*index, *last}, func() { fmt.Println("ready") }))
}

func gateway(broker Broker, address string) error {
	invoke, err := broker.Gateway(address)
	if err != nil {
		return err
	}
	return Serve(invoke)
}

// Serve listens on a free loopback port, prints its URL, and serves until it fails.
func Serve(handler http.Handler) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Printf("http://%s\n", listener.Addr())
	return http.Serve(listener, handler)
}

// ServeHTTP answers a request with the chain's output for its body.
func (invoke Invoke) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	output, err := invoke(r.Context(), body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	// Naming the type spares net/http from sniffing it.
	w.Header().Set("Content-Type", "application/octet-stream")
	// A write fails only when the client has gone, and then there is no one to tell.
	_, _ = w.Write(output)
}
