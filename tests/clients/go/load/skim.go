package main

import (
	"encoding/binary"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Where a v2 batch has its length, and its last offset's delta.
const lengthAt, lastDeltaAt, headerBytes = 8, 23, 61

// The bytes of the whole batches at the front, and the offset that follows them.
func wholeBatches(batches []byte, next int64) (int, int64) {
	whole := 0
	for len(batches)-whole >= headerBytes {
		batch := batches[whole:]
		size := lengthAt + 4 + int(binary.BigEndian.Uint32(batch[lengthAt:]))
		if size > len(batch) {
			break
		}
		if int64(binary.BigEndian.Uint64(batch)) != next {
			log.Fatal("batches were lost or doubled")
		}
		next += int64(binary.BigEndian.Uint32(batch[lastDeltaAt:])) + 1
		whole += size
	}
	return whole, next
}

// Like consume, but it decodes no record, so that the brokers set the pace. Each leader is asked for one partition at a time.
func skim() figures {
	client := connect()
	admin := kadm.NewClient(client)
	described, ends := must(admin.ListTopics(always, topic))[topic], must(admin.ListEndOffsets(always, topic))[topic]
	led := map[int32][]int32{}
	for _, partition := range described.Partitions {
		led[partition.Leader] = append(led[partition.Leader], partition.Partition)
	}
	var bytes atomic.Int64
	var readers sync.WaitGroup
	started := time.Now()
	read := func(leader *kgo.Broker, partition int32) {
		for next := int64(0); next < ends[partition].Offset; {
			wanted := kmsg.NewFetchRequestTopicPartition()
			wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = partition, next, 4<<20
			request := kmsg.NewPtrFetchRequest()
			request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: described.ID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
			answer := must(request.RequestWith(always, leader)).Topics[0].Partitions[0]
			if answer.ErrorCode != 0 {
				log.Fatal("a fetch failed with code ", answer.ErrorCode)
			}
			var whole int
			whole, next = wholeBatches(answer.RecordBatches, next)
			bytes.Add(int64(whole))
		}
	}
	for leader, partitions := range led {
		readers.Go(func() {
			for number := 0; time.Since(started) < *span; number++ {
				read(client.Broker(int(leader)), partitions[number%len(partitions)])
			}
		})
	}
	readers.Wait()
	return throughput(int(bytes.Load()), started)
}
