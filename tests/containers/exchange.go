// A record through Testcontainers' Kafka module for Go: exchange IMAGE
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/testcontainers/testcontainers-go/modules/kafka"
	"github.com/twmb/franz-go/pkg/kgo"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	container, err := kafka.Run(ctx, os.Args[1], kafka.WithClusterID("test-cluster"))
	check(err)
	brokers, err := container.Brokers(ctx)
	check(err)
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.AllowAutoTopicCreation(),
		kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("greetings"))
	check(err)
	check(client.ProduceSync(ctx, &kgo.Record{Topic: "greetings", Value: []byte("hello")}).FirstErr())
	fetches := client.PollFetches(ctx)
	check(fetches.Err())
	if value := string(fetches.Records()[0].Value); value != "hello" {
		panic(value)
	}
	client.Close()
	check(container.Terminate(ctx))
	fmt.Println("Go: ok")
}
