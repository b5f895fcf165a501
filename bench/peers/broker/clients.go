package main

import (
	"context"
	"net"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kgo"
)

const largest = 64 << 20

var (
	ctx     = context.Background()
	clients = map[string]client{
		"nats": coreNATS, "jetstream": jetStream, "redis": redisStreams, "kafka": kafka, "mqtt": mqtt,
	}
)

func coreNATS(r route) func([]byte) {
	conn := must(nats.Connect(r.address, nats.NoReconnect()))
	must(conn.Subscribe(r.from, func(message *nats.Msg) { r.deliver(message.Data) }))
	return func(body []byte) { check(conn.Publish(r.to, body)) }
}

func jetStream(r route) func([]byte) {
	js := must(jetstream.New(must(nats.Connect(r.address, nats.NoReconnect()))))
	stream := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: r.from}))
	consumer := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		AckPolicy: jetstream.AckNonePolicy,
	}))
	must(consumer.Consume(func(message jetstream.Msg) { r.deliver(message.Data()) }))
	return func(body []byte) { must(js.PublishAsync(r.to, body)) }
}

func redisStreams(r route) func([]byte) {
	client := redis.NewClient(&redis.Options{Addr: r.address, ReadTimeout: -1, Protocol: 2})
	go func() {
		for seen := "0"; ; {
			read := client.XRead(ctx, &redis.XReadArgs{Streams: []string{r.from, seen}})
			for _, entry := range must(read.Result())[0].Messages {
				r.deliver([]byte(entry.Values["body"].(string)))
				seen = entry.ID
			}
		}
	}()
	outbox := make(chan []byte, 1024)
	go func() {
		pipe := client.Pipeline()
		for body := range outbox {
			pipe.XAdd(ctx, &redis.XAddArgs{Stream: r.to, Values: []any{"body", body}})
			if len(outbox) == 0 {
				must(pipe.Exec(ctx))
			}
		}
	}()
	return func(body []byte) { outbox <- body }
}

func kafka(r route) func([]byte) {
	options := []kgo.Opt{
		kgo.SeedBrokers(r.address), kgo.AllowAutoTopicCreation(), kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(largest), kgo.ProducerBatchCompression(kgo.NoCompression()),
	}
	producer := must(kgo.NewClient(options...))
	// The first record makes the topic, so that the consumer need not wait to hear of it.
	check(producer.ProduceSync(ctx, &kgo.Record{Topic: r.from}).FirstErr())
	consumer := must(kgo.NewClient(append(options,
		kgo.ConsumeTopics(r.from), kgo.ConsumeResetOffset(kgo.NewOffset().At(1)))...))
	go func() {
		for {
			fetches := consumer.PollFetches(ctx)
			check(fetches.Err())
			fetches.EachRecord(func(record *kgo.Record) { r.deliver(record.Value) })
		}
	}()
	return func(body []byte) {
		record := &kgo.Record{Topic: r.to, Value: body}
		producer.Produce(ctx, record, func(_ *kgo.Record, err error) { check(err) })
	}
}

func mqtt(r route) func([]byte) {
	client := paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(must(net.Dial("tcp", r.address))),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){
			func(message paho.PublishReceived) (bool, error) {
				r.deliver(message.Packet.Payload)
				return true, nil
			},
		},
	})
	must(client.Connect(ctx, &paho.Connect{CleanStart: true}))
	must(client.Subscribe(ctx, &paho.Subscribe{
		Subscriptions: []paho.SubscribeOptions{{Topic: r.from, QoS: 1}},
	}))
	return func(body []byte) {
		must(client.PublishWithOptions(ctx, &paho.Publish{Topic: r.to, QoS: 1, Payload: body},
			paho.PublishOptions{Method: paho.PublishMethod_AsyncSend}))
	}
}
