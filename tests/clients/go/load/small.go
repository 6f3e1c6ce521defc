package main

import (
	"encoding/binary"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// What happens this early is not counted.
const connecting = time.Second

// The time from when a record was due until a consumer has it.
func latency() figures {
	producer, started := connect(), time.Now()
	consumer := connect(kgo.ConsumeTopics(topic), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()))
	go func() {
		for number := 0; ; number++ {
			due, value := time.Duration(number)*time.Second/time.Duration(*count), make([]byte, *size)
			time.Sleep(due - time.Since(started))
			binary.BigEndian.PutUint64(value, uint64(due))
			producer.Produce(always, kgo.SliceRecord(value), check)
		}
	}()
	var delays []time.Duration
	for len(delays) < int(float64(*count)*span.Seconds()) {
		consumer.PollFetches(always).EachRecord(func(record *kgo.Record) {
			if due := time.Duration(binary.BigEndian.Uint64(record.Value)); due >= connecting {
				delays = append(delays, time.Since(started)-due)
			}
		})
	}
	return figures{"p99_ms": p99(delays)}
}

// Has each of many clients do one step after another. A step returns how long the part of it that is timed took.
func inLoops(client func(number int) *kgo.Client, step func(*kgo.Client) time.Duration) figures {
	var all []time.Duration
	var running sync.WaitGroup
	var noting sync.Mutex
	started := time.Now()
	for number := range *count {
		running.Go(func() {
			var own []time.Duration
			for client := client(number); time.Since(started) < connecting+*span; {
				if took := step(client); time.Since(started) > connecting {
					own = append(own, took)
				}
			}
			noting.Lock()
			defer noting.Unlock()
			all = append(all, own...)
		})
	}
	running.Wait()
	return figures{"per_second": float64(len(all)) / (time.Since(started) - connecting).Seconds(), "p99_ms": p99(all)}
}

// Each connection has one request under way, of one record.
func unbatched() figures {
	return inLoops(func(int) *kgo.Client { return connect() }, func(client *kgo.Client) time.Duration {
		began := time.Now()
		must(0, client.ProduceSync(always, kgo.SliceRecord(make([]byte, *size))).FirstErr())
		return time.Since(began)
	})
}

// Each producer commits three records at a time, one in each partition. A commit includes the flush that it begins with.
func transactions() figures {
	producer := func(number int) *kgo.Client {
		return connect(kgo.TransactionalID(fmt.Sprint("load-", number)), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	return inLoops(producer, func(client *kgo.Client) time.Duration {
		must(0, client.BeginTransaction())
		for partition := range int32(3) {
			client.Produce(always, &kgo.Record{Partition: partition, Value: make([]byte, *size)}, check)
		}
		began := time.Now()
		must(0, client.Flush(always))
		must(0, client.EndTransaction(always, kgo.TryCommit))
		return time.Since(began)
	})
}
