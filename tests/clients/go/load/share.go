package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A share group that begins at the oldest record.
func newShareGroup() string {
	const groupSettings = 32
	name := fmt.Sprint("workers", time.Now().UnixNano())
	setting := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: "share.auto.offset.reset", Value: kmsg.StringPtr("earliest")}
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: groupSettings, ResourceName: name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{setting}},
	}
	must(request.RequestWith(always, connect()))
	// Kafka answers before its brokers know of the setting.
	time.Sleep(500 * time.Millisecond)
	return name
}

// Workers accept whatever they get. Only confirmed records count, from when the group is under way.
func share() figures {
	var accepted atomic.Int64
	var workers sync.WaitGroup
	group := newShareGroup()
	running, stop := context.WithCancel(always)
	for range *count {
		client := connect(kgo.ConsumeTopics(topic), kgo.ShareGroup(group), kgo.ShareMaxRecords(int32(*batch)))
		workers.Go(func() {
			for running.Err() == nil {
				records := client.PollFetches(running).Records()
				client.MarkAcks(kgo.AckAccept, records...)
				if client.FlushAcks(running) == nil {
					accepted.Add(int64(len(records)))
				}
			}
		})
	}
	for accepted.Load() == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	time.Sleep(time.Second)
	before, started := accepted.Load(), time.Now()
	for time.Since(started) < *span && accepted.Load() < int64(*stock)*9/10 {
		time.Sleep(10 * time.Millisecond)
	}
	rate := float64(accepted.Load()-before) / time.Since(started).Seconds()
	stop()
	workers.Wait()
	return figures{"per_second": rate, "seconds": time.Since(started).Seconds()}
}
