// The chain on core NATS. Each stage passes the request's reply subject on, so the last stage
// answers the gateway directly.
package main

import (
	"context"

	"github.com/nats-io/nats.go"

	"peers/chain"
)

func main() {
	chain.Main(chain.Broker{Gateway: gateway, Stage: serve})
}

func gateway(address string) (chain.Invoke, error) {
	conn, err := nats.Connect(address, nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	first := chain.Topic(0)
	return func(ctx context.Context, body []byte) ([]byte, error) {
		reply, err := conn.RequestWithContext(ctx, first, body)
		if err != nil {
			return nil, err
		}
		return reply.Data, nil
	}, nil
}

func serve(address string, stage chain.Stage, ready func()) error {
	failed := make(chan error, 1)
	closed := nats.ClosedHandler(func(*nats.Conn) { failed <- nats.ErrConnectionClosed })
	conn, err := nats.Connect(address, nats.NoReconnect(), closed)
	if err != nil {
		return err
	}
	next := chain.Topic(stage.Index + 1)
	// The client buffers what is published and writes it in batches on its own.
	_, err = conn.Subscribe(chain.Topic(stage.Index), func(message *nats.Msg) {
		chain.Increment(message.Data)
		var err error
		if stage.Last {
			err = conn.Publish(message.Reply, message.Data)
		} else {
			err = conn.PublishRequest(next, message.Reply, message.Data)
		}
		if err != nil {
			failed <- err
		}
	})
	if err != nil {
		return err
	}
	// The round trip proves that the server knows the subscription.
	if err := conn.Flush(); err != nil {
		return err
	}
	ready()
	return <-failed
}
