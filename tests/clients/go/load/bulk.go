package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Lines of JSON about a shop, more of them than any codec's window holds.
func events() []byte {
	random := rand.New(rand.NewPCG(1, 1))
	kinds := []string{"view", "search", "add_to_cart", "checkout", "refund"}
	var text []byte
	for len(text) < 8<<20 {
		text = fmt.Appendf(text, `{"id":"%016x","time":%d,"user":%d,"kind":%q,"page":"/items/%d","cents":%d}`+"\n",
			random.Uint64(), 1_800_000_000_000+len(text), random.IntN(1e6), kinds[random.IntN(len(kinds))],
			random.IntN(1e4), random.IntN(1e5))
	}
	return text
}

// Megabytes are those of the values, before compression.
func throughput(bytes int, started time.Time) figures {
	return figures{"per_second": float64(bytes) / 1e6 / time.Since(started).Seconds(), "gigabytes": float64(bytes) / 1e9}
}

func produce() figures {
	codec := kgo.NoCompression()
	if *compress {
		codec = kgo.Lz4Compression()
	}
	client, text := connect(kgo.ProducerBatchCompression(codec)), events()
	bytes, started := 0, time.Now()
	for bytes < *limit*1e6 && time.Since(started) < *span {
		for range 100 {
			from := bytes % (len(text) - *size)
			client.Produce(always, kgo.SliceRecord(text[from:from+*size]), check)
			bytes += *size
		}
	}
	must(0, client.Flush(always))
	return throughput(bytes, started)
}

// Reads the whole topic again and again. It fails unless each pass has every offset once and in order.
func consume() figures {
	var total int64
	for _, end := range must(kadm.NewClient(connect()).ListEndOffsets(always, topic))[topic] {
		total += end.Offset
	}
	patience, cancel := context.WithTimeout(always, *span+2*time.Minute)
	defer cancel()
	bytes, started := 0, time.Now()
	for time.Since(started) < *span {
		client, next := connect(kgo.ConsumeTopics(topic)), map[int32]int64{}
		for left := total; left > 0; {
			fetches := client.PollFetches(patience)
			must(0, fetches.Err())
			fetches.EachPartition(func(part kgo.FetchTopicPartition) {
				for index, record := range part.Records {
					bytes += len(record.Value)
					if index == 0 && record.Offset != next[part.Partition] {
						log.Fatal("records were lost or doubled")
					}
				}
				next[part.Partition] += int64(len(part.Records))
				left -= int64(len(part.Records))
			})
		}
		client.Close()
	}
	return throughput(bytes, started)
}
