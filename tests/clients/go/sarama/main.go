// The driver that tests/tests/outside/drivers.rs describes.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/IBM/sarama"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

type printer struct{}

func (printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }
func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Println(string(message.Value))
		session.MarkMessage(message, "")
	}
	return nil
}

// The claims of a session share the producer, one transaction at a time.
type copier struct {
	printer
	turn     *sync.Mutex
	producer sarama.SyncProducer
	target   string
}

func (c copier) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for last := range claim.Messages() {
		var copies []*sarama.ProducerMessage
		for {
			copies = append(copies, &sarama.ProducerMessage{Topic: c.target, Key: sarama.ByteEncoder(last.Key), Value: sarama.ByteEncoder(last.Value)})
			if len(claim.Messages()) == 0 {
				break
			}
			last = <-claim.Messages()
		}
		c.turn.Lock()
		must(0, c.producer.BeginTxn())
		must(0, c.producer.SendMessages(copies))
		must(0, c.producer.AddMessageToTxn(last, "copier", nil))
		must(0, c.producer.CommitTxn())

		must(0, c.producer.BeginTxn())
		must(0, c.producer.SendMessages([]*sarama.ProducerMessage{{Topic: c.target, Value: sarama.StringEncoder("decoy")}}))
		must(0, c.producer.AbortTxn())
		c.turn.Unlock()
	}
	return nil
}

func main() {
	brokers, topic, config := strings.Split(os.Args[1], ","), os.Args[3], sarama.NewConfig()
	switch os.Args[2] {
	case "produce":
		// By default sarama waits for the leader alone, which promises nothing across a failover.
		config.Producer.RequiredAcks = sarama.WaitForAll
		must(0, config.Producer.Compression.UnmarshalText([]byte(os.Args[4])))
		producer := must(sarama.NewAsyncProducer(brokers, config))
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			line := sarama.StringEncoder(lines.Text())
			select {
			case producer.Input() <- &sarama.ProducerMessage{Topic: topic, Key: line, Value: line}:
			case failure := <-producer.Errors():
				log.Fatal(failure)
			}
		}
		must(0, producer.Close())
	case "consume":
		running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		config.Consumer.Offsets.Initial = sarama.OffsetOldest
		group := must(sarama.NewConsumerGroup(brokers, os.Args[4], config))
		defer group.Close()
		for running.Err() == nil {
			if err := group.Consume(running, []string{topic}, printer{}); err != nil {
				log.Print(err)
			}
		}
	case "copy":
		config.Net.MaxOpenRequests = 1
		config.Producer.Idempotent = true
		config.Producer.RequiredAcks = sarama.WaitForAll
		config.Producer.Return.Successes = true
		config.Producer.Transaction.ID = "copier"
		config.Consumer.IsolationLevel = sarama.ReadCommitted
		config.Consumer.Offsets.Initial = sarama.OffsetOldest
		config.Consumer.Offsets.AutoCommit.Enable = false
		handler := copier{turn: new(sync.Mutex), producer: must(sarama.NewSyncProducer(brokers, config)), target: os.Args[4]}
		group := must(sarama.NewConsumerGroup(brokers, "copier", config))
		for {
			if err := group.Consume(context.Background(), []string{topic}, handler); err != nil {
				log.Print(err)
			}
		}
	case "create":
		detail := sarama.TopicDetail{NumPartitions: int32(must(strconv.Atoi(os.Args[4]))), ReplicationFactor: 3}
		must(0, must(sarama.NewClusterAdmin(brokers, config)).CreateTopic(topic, &detail, false))
	case "delete":
		must(0, must(sarama.NewClusterAdmin(brokers, config)).DeleteTopic(topic))
	}
}
