// The load for `make bench`, the same for Kafka and minikafka: load BROKERS MODE TOPIC [flags]. It prints its figures as JSON.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type figures map[string]float64

var (
	always  = context.Background()
	brokers = os.Args[1]
	topic   = os.Args[3]

	span     = flag.Duration("for", time.Hour, "how long to go on")
	count    = flag.Int("count", 1, "partitions, topics, connections, producers, members or records a second")
	size     = flag.Int("size", 100, "bytes in a record")
	limit    = flag.Int("megabytes", 1<<30, "stop producing after this much")
	compress = flag.Bool("lz4", false, "compress batches")
	configs  = flag.String("configs", "", "KEY=VALUE,... for a new topic")
	protocol = flag.String("protocol", "classic", "of a group: classic or consumer")
	width    = flag.Int("partitions", 1, "in each of many topics")
	batch    = flag.Int("batch", 500, "records that a worker takes at once")
	stock    = flag.Int("stock", 1<<40, "records that wait for the workers")
	batches  = flag.Int("batch-bytes", 1000012, "the most in a produced batch")
	clientID = flag.String("client-id", "kgo", "for quotas")
	spread   = flag.Bool("spread", false, "write to each partition in turn")
	sessions = flag.Bool("sessions", true, "use fetch sessions")
)

var modes = map[string]func() figures{
	"create": create, "leader": leader, "topics": topics, "group": group,
	"produce": produce, "consume": consume, "skim": skim, "share": share,
	"latency": latency, "unbatched": unbatched, "transactions": transactions,
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func check(_ *kgo.Record, err error) { must(0, err) }

func connect(options ...kgo.Opt) *kgo.Client {
	shared := []kgo.Opt{kgo.SeedBrokers(strings.Split(brokers, ",")...), kgo.DefaultProduceTopic(topic),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0), kgo.MaxBufferedRecords(50000),
		kgo.MetadataMinAge(50 * time.Millisecond), kgo.UnknownTopicRetries(-1),
		kgo.ClientID(*clientID), kgo.ProducerBatchMaxBytes(int32(*batches))}
	if *spread {
		shared = append(shared, kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	}
	if !*sessions {
		shared = append(shared, kgo.DisableFetchSessions())
	}
	return must(kgo.NewClient(append(shared, options...)...))
}

func p99(spans []time.Duration) float64 {
	slices.Sort(spans)
	return spans[len(spans)*99/100].Seconds() * 1000
}

func main() {
	must(0, flag.CommandLine.Parse(os.Args[4:]))
	found := modes[os.Args[2]]()
	var used syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &used))
	found["client_cpu_seconds"] = time.Duration(used.Utime.Nano() + used.Stime.Nano()).Seconds()
	must(0, json.NewEncoder(os.Stdout).Encode(found))
}
