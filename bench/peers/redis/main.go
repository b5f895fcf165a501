// The chain on Redis Streams: a stream per stage, and one for replies. Every read takes all that
// is waiting and every write is pipelined. There are no consumer groups or acknowledgements,
// because none of the other subjects redelivers either.
package main

import (
	"context"
	"log"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"peers/chain"
)

const (
	replies = "replies"
	batch   = 256
	// Streams are trimmed to about this many entries, far more than are ever in flight.
	retained = 100_000
)

// An event is one entry of a stream. Its run pairs the reply with the waiting request.
type event struct {
	run  string
	body []byte
}

func main() {
	chain.Main(chain.Broker{Gateway: gateway, Stage: serve})
}

func gateway(address string) (chain.Invoke, error) {
	client, err := connect(address)
	if err != nil {
		return nil, err
	}
	var (
		runs    atomic.Uint64
		waiting sync.Map // run to chan []byte
		outbox  = make(chan event, batch)
	)
	go func() { log.Fatal(send(client, outbox)) }()
	go func() {
		log.Fatal(follow(client, replies, func(_ redis.Pipeliner, reply event) {
			if output, ok := waiting.Load(reply.run); ok {
				output.(chan []byte) <- reply.body
			}
		}))
	}()
	return func(ctx context.Context, body []byte) ([]byte, error) {
		run := strconv.FormatUint(runs.Add(1), 36)
		output := make(chan []byte, 1)
		waiting.Store(run, output)
		defer waiting.Delete(run)
		outbox <- event{run, body}
		select {
		case body := <-output:
			return body, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}, nil
}

func serve(address string, stage chain.Stage, ready func()) error {
	client, err := connect(address)
	if err != nil {
		return err
	}
	next := chain.Topic(stage.Index + 1)
	if stage.Last {
		next = replies
	}
	ready()
	return follow(client, chain.Topic(stage.Index), func(pipe redis.Pipeliner, e event) {
		chain.Increment(e.body)
		add(pipe, next, e)
	})
}

func connect(address string) (*redis.Client, error) {
	// A blocking read inside a pipeline is subject to ReadTimeout, so there must be none. A retry
	// would add a pipeline's entries twice. RESP2 spares the client its checks for pushed messages.
	client := redis.NewClient(&redis.Options{
		Addr: address, ReadTimeout: -1, MaxRetries: -1, Protocol: 2,
	})
	return client, client.Ping(context.Background()).Err()
}

// send adds events to the first stream, as many in each round trip as are already waiting.
func send(client *redis.Client, outbox chan event) error {
	first := chain.Topic(0)
	pipe := client.Pipeline()
	for {
		add(pipe, first, <-outbox)
		for range len(outbox) {
			add(pipe, first, <-outbox)
		}
		if _, err := pipe.Exec(context.Background()); err != nil {
			return err
		}
	}
}

// follow calls handle for each entry of a stream, from its start. What handle puts on the
// pipeline travels with the next read, so a batch costs one round trip in all.
func follow(client *redis.Client, stream string, handle func(redis.Pipeliner, event)) error {
	ctx := context.Background()
	pipe := client.Pipeline()
	for seen := "0"; ; {
		read := pipe.XRead(ctx, &redis.XReadArgs{Streams: []string{stream, seen}, Count: batch})
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
		for _, entry := range read.Val()[0].Messages {
			handle(pipe, event{entry.Values["run"].(string), []byte(entry.Values["body"].(string))})
			seen = entry.ID
		}
	}
}

func add(pipe redis.Pipeliner, stream string, e event) {
	pipe.XAdd(context.Background(), &redis.XAddArgs{
		Stream: stream, MaxLen: retained, Approx: true, Values: []any{"run", e.run, "body", e.body},
	})
}
