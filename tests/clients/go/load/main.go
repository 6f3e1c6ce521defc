// The load for `make bench`, the same for Kafka and minikafka: load BROKERS MODE TOPIC NUMBER NUMBER. It prints its figures.
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var always = context.Background()

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func check(_ *kgo.Record, err error) { must(0, err) }

func connect(options ...kgo.Opt) *kgo.Client {
	shared := []kgo.Opt{kgo.SeedBrokers(strings.Split(os.Args[1], ",")...), kgo.DefaultProduceTopic(os.Args[3]),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0), kgo.MaxBufferedRecords(50000),
		kgo.MetadataMinAge(50 * time.Millisecond), kgo.UnknownTopicRetries(-1)}
	return must(kgo.NewClient(append(shared, options...)...))
}

// Makes the topic, and returns once a first record is acknowledged.
func create(partitions, flushMessages int) {
	configs, client := map[string]*string{}, connect(kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }))
	if flushMessages > 0 {
		configs["flush.messages"] = kadm.StringPtr(strconv.Itoa(flushMessages))
	}
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if _, err := kadm.NewClient(client).CreateTopic(always, int32(partitions), 3, configs, os.Args[3]); err == nil {
			break
		} else if time.Now().After(deadline) {
			log.Fatal(err)
		}
	}
	must(0, client.ProduceSync(always, kgo.SliceRecord(nil)).FirstErr())
}

// Seconds.
func produce(count, size int) float64 {
	client, value, started := connect(), make([]byte, size), time.Now()
	for range count {
		client.Produce(always, kgo.SliceRecord(value), check)
	}
	must(0, client.Flush(always))
	return time.Since(started).Seconds()
}

// Seconds. It fails unless exactly that many records of that size are there.
func consume(count, size int) float64 {
	client, started := connect(kgo.ConsumeTopics(os.Args[3])), time.Now()
	patience, cancel := context.WithTimeout(always, 2*time.Minute)
	defer cancel()
	for count > 0 {
		fetches := client.PollFetches(patience)
		must(0, fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			if len(record.Value) == size {
				count--
			}
		})
	}
	if count < 0 {
		log.Fatal("records were doubled")
	}
	return time.Since(started).Seconds()
}

// The p99 in milliseconds from when a record was due until a consumer has it, without the first second.
func latency(rate, seconds int) float64 {
	producer, consumer, started := connect(), connect(kgo.ConsumeTopics(os.Args[3])), time.Now()
	go func() {
		for number := range rate * seconds {
			due, value := time.Duration(number)*time.Second/time.Duration(rate), make([]byte, 100)
			time.Sleep(due - time.Since(started))
			binary.BigEndian.PutUint64(value, uint64(due))
			producer.Produce(always, kgo.SliceRecord(value), check)
		}
	}()
	var delays []time.Duration
	for len(delays) < rate*(seconds-1) {
		consumer.PollFetches(always).EachRecord(func(record *kgo.Record) {
			if len(record.Value) == 100 && binary.BigEndian.Uint64(record.Value) >= uint64(time.Second) {
				delays = append(delays, time.Since(started)-time.Duration(binary.BigEndian.Uint64(record.Value)))
			}
		})
	}
	return p99(delays)
}

// Requests per second after the first second, each connection having one under way.
func unbatched(connections, seconds int) float64 {
	var answered atomic.Int64
	var running sync.WaitGroup
	started := time.Now()
	for range connections {
		running.Go(func() {
			for client := connect(); time.Since(started) < time.Duration(seconds)*time.Second; {
				must(0, client.ProduceSync(always, kgo.SliceRecord(make([]byte, 100))).FirstErr())
				if time.Since(started) > time.Second {
					answered.Add(1)
				}
			}
		})
	}
	running.Wait()
	return float64(answered.Load()) / float64(seconds-1)
}

// Each producer commits three records of 100 bytes at a time, one in each partition. It prints the p99 in milliseconds
// of a commit with the flush that it begins with, and of EndTxn alone, and returns the transactions per second.
func transactions(producers, seconds int) float64 {
	var commits, ends []time.Duration
	var running sync.WaitGroup
	var noting sync.Mutex
	started := time.Now()
	for number := range producers {
		running.Go(func() {
			client := connect(kgo.TransactionalID(fmt.Sprint("load-", number)), kgo.RecordPartitioner(kgo.ManualPartitioner()))
			for time.Since(started) < time.Duration(seconds+1)*time.Second {
				must(0, client.BeginTransaction())
				for partition := range int32(3) {
					client.Produce(always, &kgo.Record{Partition: partition, Value: make([]byte, 100)}, check)
				}
				began := time.Now()
				must(0, client.Flush(always))
				flushed := time.Now()
				must(0, client.EndTransaction(always, kgo.TryCommit))
				if began.Sub(started) > time.Second {
					noting.Lock()
					commits, ends = append(commits, time.Since(began)), append(ends, time.Since(flushed))
					noting.Unlock()
				}
			}
		})
	}
	running.Wait()
	fmt.Println(p99(commits), p99(ends))
	return float64(len(commits)) / float64(seconds)
}

func p99(spans []time.Duration) float64 {
	slices.Sort(spans)
	return spans[len(spans)*99/100].Seconds() * 1000
}

func leader() float64 {
	return float64(must(kadm.NewClient(connect()).ListTopics(always, os.Args[3]))[os.Args[3]].Partitions[0].Leader)
}

func main() {
	modes := map[string]func(int, int) float64{"produce": produce, "consume": consume, "latency": latency, "unbatched": unbatched, "transactions": transactions,
		"create": func(partitions, flush int) float64 { create(partitions, flush); return 0 },
		"leader": func(int, int) float64 { return leader() }}
	fmt.Println(modes[os.Args[2]](must(strconv.Atoi(os.Args[4])), must(strconv.Atoi(os.Args[5]))))
}
