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
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func connect(options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(strings.Split(os.Args[1], ",")...))...))
}

func copyValues(source, target string) {
	always := context.Background()
	session := must(kgo.NewGroupTransactSession(kgo.SeedBrokers(strings.Split(os.Args[1], ",")...),
		kgo.ConsumeTopics(source), kgo.DefaultProduceTopic(target), kgo.ConsumerGroup("copier"), kgo.TransactionalID("copier"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(time.Second)))
	transact := func(end kgo.TransactionEndTry, records ...*kgo.Record) {
		must(0, session.Begin())
		must(0, session.ProduceSync(always, records...).FirstErr())
		must(session.End(always, end))
	}
	for {
		var copies []*kgo.Record
		session.PollFetches(always).EachRecord(func(record *kgo.Record) {
			copies = append(copies, kgo.KeySliceRecord(record.Key, record.Value))
		})
		if len(copies) > 0 {
			transact(kgo.TryCommit, copies...)
			transact(kgo.TryAbort, kgo.StringRecord("decoy"))
		}
	}
}

func main() {
	topic, always := os.Args[3], context.Background()
	switch os.Args[2] {
	case "produce":
		codecs := map[string]kgo.CompressionCodec{"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(),
			"snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression()}
		client := connect(kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(codecs[os.Args[4]]))
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			client.Produce(always, kgo.KeyStringRecord(lines.Text(), lines.Text()), func(_ *kgo.Record, err error) { must(0, err) })
		}
		must(0, client.Flush(always))
	case "consume":
		running, stop := signal.NotifyContext(always, syscall.SIGTERM)
		defer stop()
		client := connect(kgo.ConsumeTopics(topic), kgo.ConsumerGroup(os.Args[4]))
		defer client.Close()
		for running.Err() == nil {
			client.PollFetches(running).EachRecord(func(record *kgo.Record) { fmt.Println(string(record.Value)) })
		}
	case "copy":
		copyValues(topic, os.Args[4])
	case "create":
		must(kadm.NewClient(connect()).CreateTopic(always, int32(must(strconv.Atoi(os.Args[4]))), -1, nil, topic))
	case "delete":
		must(kadm.NewClient(connect()).DeleteTopic(always, topic))
	}
}
