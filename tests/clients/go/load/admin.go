package main

import (
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var impatient = kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond })

// Makes the topic, and returns once a first record is acknowledged.
func create() figures {
	client, settings := connect(impatient), map[string]*string{}
	for pair := range strings.SplitSeq(*configs, ",") {
		if key, value, found := strings.Cut(pair, "="); found {
			settings[key] = &value
		}
	}
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if _, err := kadm.NewClient(client).CreateTopic(always, int32(*count), 3, settings, topic); err == nil {
			break
		} else if time.Now().After(deadline) {
			log.Fatal(err)
		}
	}
	must(0, client.ProduceSync(always, kgo.SliceRecord(nil)).FirstErr())
	return figures{}
}

// Makes many topics in one request, and then writes a record to each.
func topics() figures {
	client := connect(impatient)
	admin := kadm.NewClient(client)
	admin.SetTimeoutMillis(300_000)
	must(0, client.Ping(always))
	var names []string
	var records []*kgo.Record
	for number := range *count {
		names = append(names, fmt.Sprint(topic, "-", number))
		records = append(records, &kgo.Record{Topic: names[number]})
	}
	started := time.Now()
	must(0, must(admin.CreateTopics(always, int32(*width), 3, nil, names...)).Error())
	answered := time.Since(started)
	must(0, client.ProduceSync(always, records...).FirstErr())
	return figures{"answered_ms": answered.Seconds() * 1000, "written_ms": time.Since(started).Seconds() * 1000}
}

func leader() figures {
	return figures{"leader": float64(must(kadm.NewClient(connect()).ListTopics(always, topic))[topic].Partitions[0].Leader)}
}
