// Times messages from one client's publishing until they come back to it through a broker, and
// prints the nanoseconds that each took, one to a line. Every message is checked.
package main

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"os"
	"time"
)

// A route is the way out and the way back, which are one topic unless something lies between.
type route struct {
	address, to, from string
	// Called for each message that comes, one at a time.
	deliver func(body []byte)
}

// A client subscribes, and returns a function that publishes without waiting for the broker.
type client func(route) (publish func(body []byte))

const (
	patience = 20 * time.Second
	// However short the time is.
	leastRounds = 3
)

func main() {
	kind := flag.String("kind", "", "nats, jetstream, redis, kafka or mqtt")
	address := flag.String("broker", "", "the broker's `host:port`")
	to := flag.String("to", rand.Text(), "the `topic` to publish to")
	from := flag.String("from", "", "the `topic` to read, if it is another")
	added := flag.Int("added", 0, "what is added to byte 0 on the way")
	size := flag.Int("size", 64, "of a message, in `bytes`")
	flight := flag.Int("flight", 1, "the most messages on their way at once")
	every := flag.Duration("every", 0, "the time between messages")
	length := flag.Duration("time", time.Second, "how long to go on")
	flag.Parse()
	connect, known := clients[*kind]
	if !known {
		log.Fatalf("no such -kind: %q", *kind)
	}
	if *from == "" {
		from = to
	}

	body := make([]byte, *size)
	rand.Read(body)
	expected := bytes.Clone(body)
	if *size > 0 {
		expected[0] += byte(*added)
	}

	// The bodies are alike, so each that comes is taken for the oldest that is on its way.
	room, sent := make(chan struct{}, *flight), make(chan time.Time, *flight)
	var times []time.Duration
	publish := connect(route{*address, *to, *from, func(got []byte) {
		times = append(times, time.Since(<-sent))
		if !bytes.Equal(got, expected) {
			log.Fatalf("wrong answer, of %d bytes", len(got))
		}
		<-room
	}})
	time.AfterFunc(*length+patience, func() { log.Fatalf("%d messages did not come", len(room)) })

	play := func(length time.Duration, rounds int) {
		start := time.Now()
		for count := 0; count < rounds**flight || time.Since(start) < length; count++ {
			time.Sleep(time.Until(start.Add(time.Duration(count) * *every)))
			room <- struct{}{}
			sent <- time.Now()
			publish(body)
		}
		for range *flight {
			room <- struct{}{}
		}
		for range *flight {
			<-room
		}
	}
	play(*length/4, 1) // to warm up
	times = nil
	play(*length, leastRounds)

	out := bufio.NewWriter(os.Stdout)
	for _, each := range times {
		fmt.Fprintln(out, each.Nanoseconds())
	}
	check(out.Flush())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
