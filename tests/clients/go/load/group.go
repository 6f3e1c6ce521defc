package main

import (
	"context"
	"log"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Who holds what, by the members' own word.
type holdings struct {
	sync.Mutex
	owners map[int32]int
	counts map[int]int
}

func (all *holdings) member(number int) *kgo.Client {
	assigned := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		all.Lock()
		defer all.Unlock()
		for _, partition := range partitions[topic] {
			if owner, taken := all.owners[partition]; taken {
				log.Fatalf("members %d and %d both hold partition %d", owner, number, partition)
			}
			all.owners[partition] = number
			all.counts[number]++
		}
	}
	revoked := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		all.Lock()
		defer all.Unlock()
		for _, partition := range partitions[topic] {
			delete(all.owners, partition)
			if all.counts[number]--; all.counts[number] == 0 {
				delete(all.counts, number)
			}
		}
	}
	options := []kgo.Opt{kgo.ConsumerGroup(*protocol), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(assigned), kgo.OnPartitionsRevoked(revoked), kgo.OnPartitionsLost(revoked)}
	if *protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	} else {
		options = append(options, kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(time.Second))
	}
	client := connect(options...)
	client.PauseFetchTopics(topic)
	return client
}

// Returns once every partition is held, and each of so many members holds one.
func (all *holdings) await(members, partitions int) {
	for deadline := time.Now().Add(3 * time.Minute); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		all.Lock()
		settled := len(all.counts) == members && len(all.owners) == partitions
		all.Unlock()
		if settled {
			return
		}
	}
	log.Fatal("the group did not settle")
}

// Fills a group, whose topic has a partition for each member. The last one then joins and leaves, five times.
func group() figures {
	all, started := holdings{owners: map[int32]int{}, counts: map[int]int{}}, time.Now()
	for number := range *count - 1 {
		all.member(number)
	}
	all.await(*count-1, *count)
	found := figures{"formed_ms": time.Since(started).Seconds() * 1000}
	timed := func(name string, members int, change func()) {
		time.Sleep(3300 * time.Millisecond)
		started := time.Now()
		change()
		all.await(members, *count)
		found[name] = max(found[name], time.Since(started).Seconds()*1000)
	}
	for range 5 {
		var last *kgo.Client
		timed("joined_ms", *count, func() { last = all.member(*count) })
		timed("left_ms", *count-1, func() { last.Close() })
	}
	return found
}
