// Async runs on NATS JetStream. The gateway answers 202 once the work queue has the event. The
// consumer runs every stage, stores the result under the run's id, and only then acknowledges.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"runtime"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"peers/chain"
)

const (
	// The streams. A run's id is its sequence number in the first.
	work    = "work"
	results = "results"
	// The most runs in progress, as in Tactus, and the size of a pull.
	window = 1024
)

func main() {
	address := flag.String("broker", "", "the broker's `host:port`")
	stages := flag.Int("stages", 0, "run as the consumer of this `many` stages, not as the gateway")
	flag.Parse()
	if *address == "" {
		log.Fatal("-broker is required")
	}
	store, err := open(*address)
	if err != nil {
		log.Fatal(err)
	}
	if *stages > 0 {
		// It handles one message at a time, so a second thread would add only wake-ups.
		runtime.GOMAXPROCS(1)
		log.Fatal(store.consume(*stages))
	}
	routes := http.NewServeMux()
	routes.Handle("POST /invoke", handler(store.accept))
	routes.Handle("GET /runs", handler(store.list))
	routes.Handle("GET /runs/{id}/output", handler(store.output))
	log.Fatal(chain.Serve(routes))
}

type store struct {
	client        jetstream.JetStream
	work, results jetstream.Stream
}

func open(address string) (*store, error) {
	conn, err := nats.Connect(address, nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	client, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	s := &store{client: client}
	s.work, err = client.CreateStream(context.Background(), jetstream.StreamConfig{
		Name:      work,
		Storage:   jetstream.FileStorage,
		Retention: jetstream.WorkQueuePolicy,
	})
	if err != nil {
		return nil, err
	}
	s.results, err = client.CreateStream(context.Background(), jetstream.StreamConfig{
		Name:     results,
		Storage:  jetstream.FileStorage,
		Subjects: []string{resultOf("*")},
	})
	return s, err
}

// A subject for each run is what lets a caller fetch its own result.
func resultOf(id string) string {
	return results + "." + id
}

func (s *store) consume(stages int) error {
	consumer, err := s.work.CreateConsumer(context.Background(), jetstream.ConsumerConfig{
		Durable:       "stages",
		AckPolicy:     jetstream.AckExplicitPolicy,
		MaxAckPending: window,
		// A server that flushes every write may need longer than the default for a full window.
		AckWait: 5 * time.Minute,
	})
	if err != nil {
		return err
	}
	events, err := consumer.Messages(jetstream.PullMaxMessages(window))
	if err != nil {
		return err
	}
	// Acknowledged from the side, so that the next run need not wait for this one's result.
	storing := make(chan pending, window)
	go func() { log.Fatal(acknowledge(storing)) }()
	fmt.Println("ready")
	for {
		event, err := events.Next()
		if err != nil {
			return err
		}
		metadata, err := event.Metadata()
		if err != nil {
			return err
		}
		body := event.Data()
		for range stages {
			chain.Increment(body)
		}
		result, err := s.client.PublishAsync(resultOf(recordOf(metadata.Sequence.Stream).Run), body)
		if err != nil {
			return err
		}
		storing <- pending{event, result}
	}
}

// A pending run has a result on its way to the server.
type pending struct {
	event  jetstream.Msg
	result jetstream.PubAckFuture
}

func acknowledge(storing <-chan pending) error {
	for {
		run := <-storing
		select {
		case err := <-run.result.Err():
			return err
		case <-run.result.Ok():
			if err := run.event.Ack(); err != nil {
				return err
			}
		}
	}
}

// A handler gives the status and the body of its reply.
type handler func(*http.Request) (int, []byte, error)

func (handle handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	status, body, err := handle(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	// Naming the type spares net/http from sniffing it.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.WriteHeader(status)
	// A write fails only when the client has gone, and then there is no one to tell.
	_, _ = w.Write(body)
}

type record struct {
	Run string `json:"run"`
}

func recordOf(sequence uint64) record {
	return record{strconv.FormatUint(sequence, 10)}
}

func (s *store) accept(r *http.Request) (int, []byte, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return 0, nil, err
	}
	ack, err := s.client.Publish(r.Context(), work, body)
	if err != nil {
		return 0, nil, err
	}
	reply, err := json.Marshal(recordOf(ack.Sequence))
	return http.StatusAccepted, reply, err
}

func (s *store) list(r *http.Request) (int, []byte, error) {
	limit, err := strconv.ParseUint(r.FormValue("limit"), 10, 64)
	if err != nil {
		return 0, nil, err
	}
	// The queue first: a run that has left it by now has its result in the count that follows.
	queued, err := s.work.Info(r.Context())
	if err != nil {
		return 0, nil, err
	}
	stored, err := s.results.Info(r.Context())
	if err != nil {
		return 0, nil, err
	}
	latest := []record{}
	for back := range min(limit, queued.State.LastSeq) {
		latest = append(latest, recordOf(queued.State.LastSeq-back))
	}
	reply, err := json.Marshal(map[string]any{
		"unfinished": queued.State.Msgs,
		// Subjects and not messages, or a run that was delivered twice would count twice.
		"succeeded": stored.State.NumSubjects,
		// Any failure ends the consumer.
		"failed": 0,
		"runs":   latest,
	})
	return http.StatusOK, reply, err
}

func (s *store) output(r *http.Request) (int, []byte, error) {
	result, err := s.results.GetLastMsgForSubject(r.Context(), resultOf(r.PathValue("id")))
	if err != nil {
		return 0, nil, err
	}
	return http.StatusOK, result.Data, nil
}
